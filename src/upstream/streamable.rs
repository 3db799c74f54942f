//! The Streamable HTTP transport: a POST for each message, answered with JSON or with events.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::channel::{Channel, Request, Wire};
use super::instance::Instance;
use crate::outbound::{Client, next_chunk, read_body};
use crate::protocol::{
    CallError, Frame, Lines, Message, Method, Revision, SseEvent, SseParser, clip, headers,
};

pub const FORGOTTEN: &str = "it has forgotten its session";
const MAX_ERROR_BODY: usize = 64 << 10;
const RESUME_AFTER: Duration = Duration::from_secs(1);

pub struct Streamable {
    pub client: Client,
    session: OnceLock<HeaderValue>,
}

pub fn open(client: &Client, instance: &Arc<Instance>) -> Arc<Channel> {
    let wire = Streamable { client: client.clone(), session: OnceLock::new() };
    Channel::new(Wire::Streamable(wire), instance)
}

impl Streamable {
    fn request(&self, method: http::Method, revision: Option<Revision>) -> http::Request<Bytes> {
        let mut request = http::Request::new(Bytes::new());
        (*request.method_mut(), *request.uri_mut()) = (method, self.client.uri().clone());
        let head = request.headers_mut();
        head.reserve(8);
        if let Some(session) = self.session.get() {
            head.insert(headers::SESSION, session.clone());
        }
        if let Some(revision) = revision {
            head.insert(headers::VERSION, HeaderValue::from_static(revision.as_str()));
        }
        request
    }

    fn post(&self, message: &Message, revision: Option<Revision>) -> http::Request<Bytes> {
        let mut post = self.request(http::Method::POST, revision);
        post.headers_mut().insert(CONTENT_TYPE, headers::JSON);
        post.headers_mut().insert(ACCEPT, headers::JSON_OR_EVENTS);
        *post.body_mut() = message.to_bytes().into();
        post
    }

    async fn transmit(
        &self,
        channel: &Channel,
        request: http::Request<Bytes>,
    ) -> Result<Response<Incoming>, CallError> {
        self.client.send(request).await.inspect_err(|_| channel.doubt.notify_one())
    }

    pub async fn send(&self, channel: &Channel, message: Message) -> Result<(), CallError> {
        let post = self.post(&message, channel.revision.get().copied());
        accepted(&self.client, self.transmit(channel, post).await?).await
    }

    /// Posts a request. Returns a reply of known length, and hands the channel any other.
    pub async fn exchange(
        &self,
        channel: &Arc<Channel>,
        id: u64,
        message: &Message,
        request: &Request,
        revision: Option<Revision>,
    ) -> Result<Option<Bytes>, CallError> {
        let post = || {
            let mut post = self.post(message, revision);
            if revision.is_some_and(Revision::is_modern) {
                let head = post.headers_mut();
                headers::mirror(&request.method, &request.params, head);
                for (name, value) in &request.headers {
                    head.append(name, value.clone());
                }
            }
            post
        };
        let response = self.client.send_made_by(post).await;
        let response = response.inspect_err(|_| channel.doubt.notify_one())?;
        if request.method == Method::Initialize
            && let Some(session) = response.headers().get(headers::SESSION)
        {
            // A copy, because the value shares the connection's read buffer.
            HeaderValue::from_bytes(session.as_bytes()).map(|copy| self.session.set(copy)).ok();
        }
        match response.status() {
            // The answer will come on the session's own stream.
            StatusCode::ACCEPTED if self.session.get().is_some() => {}
            status if !status.is_success() => Box::pin(self.refused(channel, id, response)).await?,
            _ if headers::has_media_type(response.headers(), &headers::EVENT_STREAM) => {
                Box::pin(self.follow(channel, id, response.into_body())).await?;
            }
            _ if response.body().size_hint().exact().is_none() => {
                Box::pin(read_lines(channel, id, response.into_body())).await?;
            }
            _ => return read_body(response.into_body(), channel.message_limit()).await.map(Some),
        }
        Ok(None)
    }

    async fn refused(
        &self,
        channel: &Arc<Channel>,
        id: u64,
        response: Response<Incoming>,
    ) -> Result<(), CallError> {
        let status = response.status();
        let body = read_body(response.into_body(), MAX_ERROR_BODY).await.unwrap_or_default();
        if let Some(lapse) = channel.revision.get().and_then(|&it| self.lapse(it, status, &body)) {
            let cause = format!("{lapse} (HTTP {})", status.as_u16());
            channel.close(&cause);
            return Err(CallError::unsent(cause));
        }
        match Message::parse(&body) {
            Ok(error @ Message::Response { outcome: Err(_), .. }) if !decides_nothing(status) => {
                channel.handle(error, Some(id));
                Ok(())
            }
            _ => {
                channel.doubt.notify_one();
                Err(refusal(&self.client, status, &body))
            }
        }
    }

    /// What a refusal says is wrong with the connection itself, which a new handshake may mend.
    fn lapse(&self, revision: Revision, status: StatusCode, body: &[u8]) -> Option<&'static str> {
        let text = String::from_utf8_lossy(body).to_lowercase();
        let says = |words: &[&str]| {
            status.is_client_error() && words.iter().any(|word| text.contains(word))
        };
        // A server that has turned modern misses its headers in a legacy request.
        if says(&["-32022", "unsupported protocol version"])
            || !revision.is_modern() && says(&["-32020"])
        {
            return Some("it has changed its revision");
        }
        let is_gone = matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE);
        // These codes answer one request, whatever words their message uses.
        let says_so = says(&["session", "not initialized"]) && !says(&["-32602", "-3202"]);
        (says_so || is_gone && self.session.get().is_some()).then_some(FORGOTTEN)
    }

    /// Reads a request's events. A legacy server may hang up and expect to be asked for the rest.
    async fn follow(
        &self,
        channel: &Arc<Channel>,
        id: u64,
        mut body: Incoming,
    ) -> Result<(), CallError> {
        let mut events = SseParser::new(channel.message_limit());
        loop {
            let ending = pump(channel, Some(id), &mut events, &mut body).await;
            if !channel.mux.is_pending(id) {
                finish_reading(channel, body);
                return Ok(());
            }
            let cut = ending.clone().err();
            let cut = cut.unwrap_or_else(|| CallError::sent("it hung up without an answer"));
            if events.last_id.is_none() || self.session.get().is_none() {
                channel.doubt.notify_one();
                return Err(cut);
            }
            if ending.is_ok() {
                sleep(events.retry.unwrap_or_default().clamp(RESUME_AFTER / 10, RESUME_AFTER * 30))
                    .await;
            }
            body = self.get(channel, &mut events).await.map_err(|_| cut)?;
        }
    }

    /// Opens the session's own stream, or resumes the one that `events` has been reading.
    async fn get(&self, channel: &Channel, events: &mut SseParser) -> Result<Incoming, CallError> {
        let mut request = self.request(http::Method::GET, channel.revision.get().copied());
        request.headers_mut().insert(ACCEPT, headers::EVENT_STREAM);
        if let Some(last) = events.last_id.as_ref().and_then(|id| HeaderValue::from_bytes(id).ok())
        {
            request.headers_mut().insert(headers::LAST_EVENT, last);
        }
        events.restart();
        event_stream(&self.client, self.transmit(channel, request).await?).await
    }

    /// Keeps a legacy session's own stream open, if the server has one.
    pub async fn listen(&self, channel: &Arc<Channel>, opened: oneshot::Sender<()>) {
        let (mut events, mut opened) = (SseParser::new(channel.message_limit()), Some(opened));
        let mut pause = RESUME_AFTER / 10;
        loop {
            let stream = self.get(channel, &mut events).await;
            let is_first = opened.take().is_some();
            match stream {
                Ok(mut body) => {
                    if !is_first {
                        // Changes in the meantime went unheard.
                        channel.instance.mark_stale();
                    }
                    let reading = tokio::time::Instant::now();
                    pump(channel, None, &mut events, &mut body).await.ok();
                    if reading.elapsed() > RESUME_AFTER * 10 {
                        pause = RESUME_AFTER / 10;
                    }
                }
                Err(error) if is_first && error.status.is_some_and(|status| status < 500) => return,
                Err(_) => {
                    events.last_id = None;
                    channel.doubt.notify_one();
                }
            }
            sleep(pause).await;
            pause = (pause * 2).min(RESUME_AFTER * 60);
        }
    }

    /// Frees the server of the session.
    pub async fn take_leave(&self, channel: &Channel) {
        if self.session.get().is_some() {
            let request = self.request(http::Method::DELETE, channel.revision.get().copied());
            timeout(Duration::from_secs(1), self.client.send(request)).await.ok();
        }
    }
}

/// Such a status says nothing about the request or the server's revision.
pub fn decides_nothing(status: StatusCode) -> bool {
    matches!(status.as_u16(), 401 | 403 | 429 | 500..)
}

fn refusal(client: &Client, status: StatusCode, body: &[u8]) -> CallError {
    let mend = match status.as_u16() {
        401 | 403 => "; check its `auth`",
        404 | 405 => "; check its URL",
        _ => "",
    };
    let message = format!("it answered HTTP {status}{mend}");
    let error = if status.is_client_error() {
        CallError::unsent(message)
    } else {
        CallError::sent(message)
    };
    let body = clip(&client.redact(&String::from_utf8_lossy(body))).to_owned();
    CallError {
        body: Some(body).filter(|body| !body.is_empty()),
        ..error.with_status(status.as_u16())
    }
}

pub async fn accepted(client: &Client, response: Response<Incoming>) -> Result<(), CallError> {
    let status = response.status();
    let body = read_body(response.into_body(), MAX_ERROR_BODY).await.unwrap_or_default();
    if status.is_success() { Ok(()) } else { Err(refusal(client, status, &body)) }
}

pub async fn event_stream(
    client: &Client,
    response: Response<Incoming>,
) -> Result<Incoming, CallError> {
    let status = response.status();
    if status.is_success() && headers::has_media_type(response.headers(), &headers::EVENT_STREAM) {
        return Ok(response.into_body());
    }
    accepted(client, response).await?;
    Err(CallError::unsent("it offers no event stream").with_status(status.as_u16()))
}

/// Reads events until the stream ends or `parent` has its answer.
pub async fn pump(
    channel: &Arc<Channel>,
    parent: Option<u64>,
    events: &mut SseParser,
    body: &mut Incoming,
) -> Result<(), CallError> {
    loop {
        while let Some(event) = events.pop() {
            if let SseEvent::Message(frame) = event {
                channel.receive(frame, parent);
            }
        }
        if parent.is_some_and(|id| !channel.mux.is_pending(id)) {
            return Ok(());
        }
        let Some(chunk) = next_chunk(body).await? else { return Ok(()) };
        events.push(chunk);
    }
}

/// A connection is only used again once its reply has been read to the end.
fn finish_reading(channel: &Channel, mut body: Incoming) {
    if !body.is_end_stream() {
        let rest = async move { while let Some(Ok(_)) = body.frame().await {} };
        channel.spawn(async { drop(timeout(Duration::from_secs(1), rest).await) });
    }
}

/// A JSON body is one message, but some servers stream several, one to a line.
async fn read_lines(channel: &Arc<Channel>, id: u64, mut body: Incoming) -> Result<(), CallError> {
    let limit = channel.message_limit();
    // `spread` holds a message that is printed over several lines.
    let (mut lines, mut spread) = (Lines::new(limit), Lines::new(limit));
    let mut is_spread = false;
    let mut take = |frame| match frame {
        Frame::Whole(line) => match (!is_spread).then(|| Message::parse(&line)) {
            Some(Ok(message)) => channel.handle(message, Some(id)),
            _ if line.trim_ascii().is_empty() => {}
            _ => {
                is_spread = true;
                spread.push(line);
                spread.pop();
            }
        },
        too_long => channel.receive(too_long, Some(id)),
    };
    while let Some(chunk) = next_chunk(&mut body).await? {
        lines.push(chunk);
        std::iter::from_fn(|| lines.pop()).for_each(&mut take);
        if !channel.mux.is_pending(id) {
            finish_reading(channel, body);
            return Ok(());
        }
    }
    lines.finish().into_iter().for_each(take);
    spread.finish().into_iter().for_each(|frame| channel.receive(frame, Some(id)));
    if channel.mux.is_pending(id) { Err(no_answer()) } else { Ok(()) }
}

pub fn no_answer() -> CallError {
    CallError::sent("its reply holds no MCP answer; check its URL").with_status(200)
}
