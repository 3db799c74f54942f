//! The HTTP+SSE transport of 2024-11-05: one event stream from the server, and a POST for each
//! message to it.

use std::sync::Arc;

use bytes::Bytes;
use http::Uri;
use http::header::{ACCEPT, CONTENT_TYPE};
use hyper::body::Incoming;
use url::Url;

use super::http_body::read_events;
use super::http_status::{expect_event_stream, expect_success};
use super::inbox::Inbox;
use super::mux::CloseReason;
use super::settings::ChannelSettings;
use super::state::ChannelState;
use crate::capacity::Share;
use crate::outbound::{Client, next_chunk};
use crate::protocol::{CallError, Message, SseEvent, SseParser, headers};

/// A server's event stream, read as far as its `endpoint` event.
pub struct LegacySseStream {
    endpoint: Uri,
    events: SseParser,
    body: Incoming,
}

impl LegacySseStream {
    pub async fn open(client: &Client, settings: &ChannelSettings) -> Result<Self, CallError> {
        let mut request = http::Request::new(Bytes::new());
        *request.uri_mut() = client.uri().clone();
        request.headers_mut().insert(ACCEPT, headers::EVENT_STREAM);
        let mut body = expect_event_stream(client, client.send(request).await?).await?;
        let mut events = SseParser::new(settings.message_limit()).charged_to(&settings.memory);
        let no_endpoint = || CallError::unsent("its event stream names no endpoint");
        let reference = loop {
            match events.pop() {
                Some(SseEvent::Endpoint(reference)) => break reference,
                Some(SseEvent::Message(_)) => {}
                None => {
                    events.push(next_chunk(&mut body).await?.ok_or_else(no_endpoint)?);
                    events.after_push().await;
                }
            }
        };
        let endpoint = resolve(client.uri(), &reference).ok_or_else(no_endpoint)?;
        Ok(Self { endpoint, events, body })
    }

    /// Reads the rest of the stream. All answers come on it, so its end ends the channel.
    pub async fn read_into(mut self, inbox: Arc<Inbox>) {
        read_events(&inbox, None, &mut self.events, &mut self.body).await.ok();
        inbox.state.end(&CloseReason::new("it closed its event stream"));
    }
}

/// Resolves a URL that may be relative.
fn resolve(base: &Uri, reference: &[u8]) -> Option<Uri> {
    let base = Url::parse(&base.to_string()).ok()?;
    let url = base.join(str::from_utf8(reference).ok()?).ok()?;
    url.as_str().parse().ok()
}

pub struct LegacySseTransport {
    state: Arc<ChannelState>,
    client: Client,
    /// Where messages are posted. The client refuses it unless it is on the stream's own origin.
    endpoint: Uri,
}

impl LegacySseTransport {
    pub fn new(client: &Client, stream: &LegacySseStream, state: &Arc<ChannelState>) -> Self {
        Self { state: state.clone(), client: client.clone(), endpoint: stream.endpoint.clone() }
    }

    pub async fn send(&self, message: Message, memory: &Share) -> Result<(), CallError> {
        let body = memory.hold(message.to_bytes().into())?;
        drop(message);
        let sent = self.post(body).await;
        if let Err(error) = &sent {
            match error.status {
                Some(404 | 410) => self.state.close(&CloseReason::session_lost()),
                _ => self.state.check_health.notify_one(),
            }
        }
        sent
    }

    async fn post(&self, body: Bytes) -> Result<(), CallError> {
        let mut request = http::Request::new(body);
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = self.endpoint.clone();
        request.headers_mut().insert(CONTENT_TYPE, headers::JSON);
        expect_success(&self.client, self.client.send(request).await?).await
    }
}
