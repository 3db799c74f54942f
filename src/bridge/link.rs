//! The bridge's HTTP side: headers, the session, and waiting for a gateway that is away.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::outbound::{Client, next_chunk, read_body};
use crate::protocol::headers::{self, Mirrors};
use crate::protocol::{
    CallError, Feature, Frame, Json, Message, Method, Object, Revision, RpcError, SseEvent,
    SseParser, clip, meta,
};

pub const MAX_MESSAGE: usize = 256 << 20;
/// How long a message waits for a gateway that refuses connections.
const AWAY_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub struct Link {
    client: Client,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    session: Option<HeaderValue>,
    revision: Option<Revision>,
    capabilities: Object,
    /// The client's `initialize`, for a gateway that has come back with another key.
    greeting: Option<Object>,
    /// The level and the subscriptions that a restart makes the gateway forget.
    settings: BTreeMap<Option<String>, (Method, Object)>,
    mirrors: HashMap<String, Mirrors>,
}

/// What a POST or a GET has yet to say.
pub enum Posted {
    Nothing,
    One(Message),
    Events(Box<SseParser>, Incoming),
}

pub fn revision_of(message: &Message) -> Option<Revision> {
    Revision::parse(&named_revision(message)?)
}

fn named_revision(message: &Message) -> Option<String> {
    let Message::Request { params, .. } = message else { return None };
    Some(params.object("_meta")?.text(meta::VERSION)?.into())
}

fn failed(error: CallError) -> RpcError {
    CallError { message: format!("the gateway: {error}"), ..error }.to_rpc_error()
}

impl Link {
    pub fn new(client: Client) -> Self {
        Self { client, known: Mutex::default() }
    }

    pub fn has_session(&self) -> bool {
        self.known.lock().session.is_some()
    }

    pub fn offers(&self, feature: Feature) -> bool {
        self.known.lock().capabilities.has(feature.capability())
    }

    fn request(&self, method: http::Method, message: Option<&Message>) -> Request<Bytes> {
        let mut request = Request::new(message.map(Message::to_bytes).unwrap_or_default().into());
        (*request.method_mut(), *request.uri_mut()) = (method, self.client.uri().clone());
        let (head, known) = (request.headers_mut(), self.known.lock());
        head.insert(CONTENT_TYPE, headers::JSON);
        head.insert(ACCEPT, headers::JSON_OR_EVENTS);
        match (message, message.and_then(named_revision)) {
            (Some(Message::Request { method, params, .. }), Some(revision)) => {
                head.insert(headers::VERSION, headers::encode(&revision));
                headers::mirror(method, params, head);
                let mirrors = params
                    .text("name")
                    .filter(|_| *method == Method::CallTool)
                    .and_then(|it| known.mirrors.get(&*it));
                mirrors.inspect(|mirrors| mirrors.write(params.get("arguments"), head));
            }
            _ => {
                head.extend(known.session.clone().map(|session| (headers::SESSION, session)));
                head.extend(
                    known
                        .revision
                        .map(|it| (headers::VERSION, HeaderValue::from_static(it.as_str()))),
                );
            }
        }
        request
    }

    /// Repeats only what certainly did not arrive.
    async fn send(
        &self,
        method: http::Method,
        message: Option<&Message>,
    ) -> Result<Response<Incoming>, RpcError> {
        let deadline = Instant::now() + AWAY_TIMEOUT;
        loop {
            match self.client.send(self.request(method.clone(), message)).await {
                Err(error) if !error.sent && Instant::now() < deadline => sleep(RETRY_AFTER).await,
                sent => {
                    let response = sent.map_err(failed)?;
                    if let Some(session) = response.headers().get(headers::SESSION) {
                        self.known.lock().session = Some(session.clone());
                    }
                    return Ok(response);
                }
            }
        }
    }

    async fn send_in_session(
        &self,
        method: http::Method,
        message: Option<&Message>,
    ) -> Result<Posted, RpcError> {
        let mut response = self.send(method.clone(), message).await?;
        let greeting = self
            .known
            .lock()
            .greeting
            .clone()
            .filter(|_| message.and_then(named_revision).is_none());
        if let Some(params) = greeting.filter(|_| response.status() == StatusCode::NOT_FOUND) {
            self.send(http::Method::POST, Some(&own(Method::Initialize, params))).await?;
            response = self.send(method, message).await?;
        }
        if headers::has_media_type(response.headers(), &headers::EVENT_STREAM) {
            return Ok(Posted::Events(Box::new(SseParser::new(MAX_MESSAGE)), response.into_body()));
        }
        let status = response.status();
        let body = read_body(response.into_body(), MAX_MESSAGE).await.map_err(failed)?;
        match Message::parse(&body) {
            Ok(Message::Response { outcome: Err(error), .. }) => Err(error),
            Ok(message) => Ok(Posted::One(message)),
            Err(_) if status == StatusCode::ACCEPTED => Ok(Posted::Nothing),
            Err(_) => Err(failed(CallError::sent(format!(
                "HTTP {status}: {}",
                clip(&String::from_utf8_lossy(&body))
            )))),
        }
    }

    pub async fn post(&self, message: &Message) -> Result<Posted, RpcError> {
        self.send_in_session(http::Method::POST, Some(message)).await
    }

    pub async fn open_stream(&self, is_again: bool) -> Result<Posted, RpcError> {
        let stream = self.send_in_session(http::Method::GET, None).await?;
        let settings: Vec<_> =
            self.known.lock().settings.values().filter(|_| is_again).cloned().collect();
        for (method, params) in settings {
            self.post(&own(method, params)).await.ok();
        }
        Ok(stream)
    }

    pub async fn end_session(&self) {
        if self.has_session() {
            timeout(
                Duration::from_secs(1),
                self.client.send(self.request(http::Method::DELETE, None)),
            )
            .await
            .ok();
        }
    }

    /// Keeps what later messages need of a request that has succeeded.
    pub fn learn(&self, request: &Message, result: &Object) {
        let (Message::Request { method, params, .. }, mut known) = (request, self.known.lock())
        else {
            return;
        };
        let uri = params.text("uri").map(String::from);
        match method {
            Method::Initialize => {
                known.revision = result.text("protocolVersion").and_then(|it| Revision::parse(&it));
                known.capabilities = result.object("capabilities").unwrap_or_default();
                known.greeting = Some(params.clone());
            }
            Method::SetLevel | Method::Subscribe => {
                drop(known.settings.insert(uri, (method.clone(), params.clone())))
            }
            Method::Unsubscribe => drop(known.settings.remove(&uri)),
            Method::ListTools => {
                let mirrors = |tool: &Json| {
                    let tool = tool.object().ok()?;
                    Some((tool.text("name")?.into(), Mirrors::of(tool.get("inputSchema")?).ok()?))
                };
                known.mirrors = result
                    .get("tools")
                    .and_then(Json::items)
                    .iter()
                    .flatten()
                    .filter_map(mirrors)
                    .collect();
            }
            _ => {}
        }
    }
}

fn own(method: Method, params: Object) -> Message {
    Message::Request { id: "bridge".into(), method, params }
}

impl Posted {
    /// A stream has no clean end: it is left at its answer, or it was cut.
    pub async fn next(&mut self) -> Result<Option<Message>, RpcError> {
        let Self::Events(events, body) = self else {
            return Ok(match std::mem::replace(self, Self::Nothing) {
                Self::One(message) => Some(message),
                _ => None,
            });
        };
        loop {
            match events.pop() {
                Some(SseEvent::Message(Frame::Whole(data))) => {
                    return Message::parse(&data).map(Some).map_err(|it| it.error);
                }
                Some(_) => {}
                None => {
                    let chunk = next_chunk(body).await.map_err(failed)?;
                    events.push(
                        chunk.ok_or_else(|| {
                            failed(CallError::sent("it hung up without an answer"))
                        })?,
                    );
                }
            }
        }
    }
}
