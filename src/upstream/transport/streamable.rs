//! The Streamable HTTP transport: a POST for each message, answered with JSON or with events.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::http_body::{discard_rest, read_events, read_json_lines};
use super::http_status::{
    expect_event_stream, expect_success, is_auth_or_transient, read_error_body, status_error,
};
use super::inbox::Inbox;
use super::mux::{CloseReason, parse_id};
use super::request::UpstreamRequest;
use super::state::ChannelState;
use crate::capacity::Share;
use crate::outbound::{Client, DecodedBody, Requester, SessionClient};
use crate::protocol::{
    CallError, ErrorKind, Message, Method, Object, Outline, Revision, SseParser, headers,
    is_event_stream,
};
use crate::util::Backoff;

/// The bounds on the `retry` that a server names for resuming a request's event stream.
const MIN_RESUME_DELAY: Duration = Duration::from_millis(100);
const MAX_RESUME_DELAY: Duration = Duration::from_secs(30);
/// The backoff for reopening the session's GET stream.
const FIRST_REOPEN_DELAY: Duration = Duration::from_millis(100);
const MAX_REOPEN_DELAY: Duration = Duration::from_secs(60);
/// A GET stream that stays open for longer than this resets the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const DELETE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct StreamableTransport {
    state: Arc<ChannelState>,
    inbox: Arc<Inbox>,
    session: SessionClient,
    /// The `Mcp-Session-Id` from the answer to `initialize`, if the server gave one.
    session_id: OnceLock<HeaderValue>,
}

impl StreamableTransport {
    pub fn new(client: &Client, inbox: &Arc<Inbox>) -> Self {
        Self {
            state: inbox.state.clone(),
            inbox: inbox.clone(),
            session: SessionClient::new(client.clone()),
            session_id: OnceLock::new(),
        }
    }

    fn has_session(&self) -> bool {
        self.session_id.get().is_some()
    }

    /// A request with no body yet, and with the session's headers.
    fn build(&self, method: http::Method, revision: Option<Revision>) -> http::Request<Bytes> {
        let mut request = http::Request::new(Bytes::new());
        *request.method_mut() = method;
        *request.uri_mut() = self.session.client.uri().clone();
        let header_map = request.headers_mut();
        // Room for the headers that are added later, so that the map is allocated once.
        header_map.reserve(8);
        if let Some(session_id) = self.session_id.get() {
            header_map.insert(headers::SESSION_ID, session_id.clone());
        }
        if let Some(revision) = revision {
            header_map.insert(headers::VERSION, HeaderValue::from_static(revision.as_str()));
        }
        request
    }

    fn build_post(&self, body: Bytes, revision: Option<Revision>) -> http::Request<Bytes> {
        let mut post = self.build(http::Method::POST, revision);
        post.headers_mut().insert(CONTENT_TYPE, headers::JSON);
        post.headers_mut().insert(ACCEPT, headers::JSON_OR_EVENTS);
        *post.body_mut() = body;
        post
    }

    /// Sends an HTTP request, and has the server's health checked if there is no response.
    async fn send_http(
        &self,
        requester: Requester,
        request: http::Request<Bytes>,
    ) -> Result<Response<Incoming>, CallError> {
        let response = self.session.send(requester, request).await;
        response.inspect_err(|_| self.state.check_health.notify_one())
    }

    /// Posts a notification or a response.
    pub async fn send(
        &self,
        requester: Requester,
        message: Message,
        memory: &Share,
    ) -> Result<(), CallError> {
        let post = self.build_post(memory.hold(message.to_bytes().into())?, self.state.revision());
        drop(message);
        expect_success(&self.session.client, self.send_http(requester, post).await?, memory).await
    }

    /// Posts the request `id`. A JSON body of known length is returned, and any other response is
    /// read into the inbox.
    pub async fn exchange(
        &self,
        id: u64,
        message: &Message,
        request: &UpstreamRequest,
        revision: Option<Revision>,
    ) -> Result<Option<Bytes>, CallError> {
        let response = self.post_request(message, request, revision).await?;
        let memory = request.memory(&self.state.settings);
        // Some servers name a session even when they refuse to open it.
        if request.method == Method::Initialize && response.status().is_success() {
            self.save_session_id(&response);
        }

        // The rarer cases are boxed, so that they do not enlarge every call's future.
        if response.status() == StatusCode::ACCEPTED && self.has_session() {
            // The answer will come on the session's GET stream.
        } else if !response.status().is_success() {
            Box::pin(self.on_error_status(id, request, response)).await?;
        } else {
            let claims_events = headers::has_media_type(response.headers(), &headers::EVENT_STREAM);
            let mut body = DecodedBody::of(response, self.state.settings.body_limit(memory));
            if !claims_events && body.remaining_length().is_some() {
                let whole = body.read_all().await?;
                if !is_event_stream(whole.trim_ascii_start(), claims_events) {
                    return Ok(Some(whole));
                }
                body.put_back(whole);
            }
            Box::pin(self.read_into_inbox(id, request, body, claims_events)).await?;
        }
        Ok(None)
    }

    async fn read_into_inbox(
        &self,
        id: u64,
        request: &UpstreamRequest,
        mut body: DecodedBody,
        claims_events: bool,
    ) -> Result<(), CallError> {
        let start = body.peek_text().await.inspect_err(|_| self.state.check_health.notify_one())?;
        if is_event_stream(start, claims_events) {
            self.read_request_stream(id, request, body).await
        } else {
            read_json_lines(&self.inbox, id, body, request.memory(&self.state.settings)).await
        }
    }

    async fn post_request(
        &self,
        message: &Message,
        request: &UpstreamRequest,
        revision: Option<Revision>,
    ) -> Result<Response<Incoming>, CallError> {
        // The charge goes with the body, which is dropped once it is written.
        let charge = request.memory(&self.state.settings).charge_piece(message.size_hint())?;
        let charge = Mutex::new(charge);
        // The client builds the POST again if it is redirected, which saves keeping a copy.
        let build_post = || {
            let body = charge.lock().split_off(usize::MAX).attach(message.to_bytes().into());
            let mut post = self.build_post(body, revision);
            if revision.is_some_and(Revision::is_modern) {
                let header_map = post.headers_mut();
                headers::mirror(&request.method, &request.params, header_map);
                for (name, value) in &request.headers {
                    header_map.append(name, value.clone());
                }
            }
            post
        };
        let response =
            self.session.send_with(request.requester(&self.state.settings), build_post).await;
        response.inspect_err(|_| self.state.check_health.notify_one())
    }

    fn save_session_id(&self, response: &Response<Incoming>) {
        // A copy, because the header's value would keep the connection's read buffer alive.
        if let Some(session_id) = response.headers().get(headers::SESSION_ID)
            && let Ok(copy) = HeaderValue::from_bytes(session_id.as_bytes())
        {
            self.session_id.set(copy).ok();
        }
    }

    /// `Ok` means that the body was a JSON-RPC error, which has gone to the inbox as the answer.
    async fn on_error_status(
        &self,
        id: u64,
        request: &UpstreamRequest,
        response: Response<Incoming>,
    ) -> Result<(), CallError> {
        let status = response.status();
        let body = read_error_body(response, request.memory(&self.state.settings)).await;
        let suspected = self.reconnect_reason(status, &body);
        let is_suspected = suspected.is_some();
        if let Some(mut reason) = suspected
            && (request.peer.is_none()
                || self.says_session_expired(id, status, &body)
                || self.refuses_any_request(status).await)
        {
            reason.message += &format!(" (HTTP {})", status.as_u16());
            self.state.close(&reason);
            return Err(reason.to_unsent_error());
        }
        if !is_auth_or_transient(status)
            && let Ok(error @ Message::Response { outcome: Err(_), .. }) = Message::parse(&body)
        {
            self.inbox.receive_message(error, Some(id));
            return Ok(());
        }
        self.state.check_health.notify_one();
        let error = status_error(&self.session.client, status, &body);
        // If those were the words of the tool itself, it has run.
        Err(CallError { sent: error.sent || is_suspected, ..error })
    }

    /// The specification's answer for a session that has ended, unless it answers the request.
    fn says_session_expired(&self, id: u64, status: StatusCode, body: &Bytes) -> bool {
        let answered = Outline::of(body).id.as_ref().and_then(parse_id);
        status == StatusCode::NOT_FOUND && self.has_session() && answered != Some(id)
    }

    /// Whether a request that does nothing fails with the same status. A tool that has run may use
    /// the same words as a server that has lost its session, and only this tells them apart.
    ///
    /// It is no ping, which a server may answer without a session.
    async fn refuses_any_request(&self, status: StatusCode) -> bool {
        let revision = self.state.revision();
        let id = self.state.mux.unused_id();
        let probe = UpstreamRequest::new(Method::ListTools, Object::new());
        let message = probe.to_message(id, revision, &self.state);
        let response = timeout(PROBE_TIMEOUT, self.post_request(&message, &probe, revision)).await;
        matches!(response, Ok(Ok(response)) if response.status() == status)
    }

    /// Whether a failed response suggests that the handshake has to be done again, and why.
    ///
    /// Servers report this in many ways, not all of them JSON, so the body is searched for words.
    fn reconnect_reason(&self, status: StatusCode, body: &[u8]) -> Option<CloseReason> {
        // During the handshake there is nothing to lose yet.
        let revision = self.state.revision()?;
        if !status.is_client_error() {
            return None;
        }
        let text = String::from_utf8_lossy(body).to_lowercase();

        let rejects_revision =
            text.contains("-32022") || text.contains("unsupported protocol version");
        // A server that has turned modern misses its headers in a legacy request.
        let wants_modern_headers = !revision.is_modern() && text.contains("-32020");
        if rejects_revision || wants_modern_headers {
            return Some(CloseReason::new("it has changed its revision"));
        }

        let mentions_session = text.contains("session") || text.contains("not initialized");
        // -32602 and -3202x are about one request, whatever words their message uses.
        let is_about_request = text.contains("-32602") || text.contains("-3202");
        let is_gone = matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE);
        if (mentions_session && !is_about_request) || (is_gone && self.has_session()) {
            return Some(CloseReason::session_lost());
        }
        None
    }

    /// Reads a request's event stream up to its answer.
    ///
    /// A legacy server may close the stream early, and expect a GET for the rest.
    async fn read_request_stream(
        &self,
        id: u64,
        request: &UpstreamRequest,
        mut body: DecodedBody,
    ) -> Result<(), CallError> {
        let settings = &self.state.settings;
        let memory = request.memory(settings);
        let mut events = SseParser::new(settings.message_limit()).charged_to(memory);
        loop {
            let read = read_events(&self.inbox, Some(id), &mut events, &mut body).await;
            if !self.state.mux.is_pending(id) {
                discard_rest(&self.state, body);
                return Ok(());
            }
            let closed_cleanly = read.is_ok();
            let error =
                read.err().unwrap_or_else(|| CallError::sent("it hung up without an answer"));
            let can_resume =
                events.last_id.is_some() && self.has_session() && error.kind != ErrorKind::BadBody;
            if !can_resume {
                self.state.check_health.notify_one();
                return Err(error);
            }
            if closed_cleanly {
                let delay = events.retry.unwrap_or_default();
                sleep(delay.clamp(MIN_RESUME_DELAY, MAX_RESUME_DELAY)).await;
            }
            tracing::debug!(server = &*settings.server, id, "resuming an event stream");
            let resumed = self.get_stream(request.requester(settings), &mut events, memory).await;
            body = resumed.map_err(|_| error)?;
        }
    }

    /// Opens the session's GET stream, or resumes the stream that `events` has been reading.
    async fn get_stream(
        &self,
        requester: Requester,
        events: &mut SseParser,
        memory: &Share,
    ) -> Result<DecodedBody, CallError> {
        let mut request = self.build(http::Method::GET, self.state.revision());
        request.headers_mut().insert(ACCEPT, headers::EVENT_STREAM);
        if let Some(last_id) = &events.last_id
            && let Ok(last_id) = HeaderValue::from_bytes(last_id)
        {
            request.headers_mut().insert(headers::LAST_EVENT_ID, last_id);
        }
        events.restart();
        let response = self.send_http(requester, request).await?;
        let limit = self.state.settings.body_limit(memory);
        expect_event_stream(&self.session.client, response, limit).await
    }

    /// Reads a legacy session's GET stream, and reopens it whenever it closes. Returns only if the
    /// server offers none. `first_attempt` is dropped once the first GET has succeeded or failed.
    pub async fn keep_session_stream_open(&self, first_attempt: oneshot::Sender<()>) {
        let settings = &self.state.settings;
        let mut events = SseParser::new(settings.message_limit()).charged_to(&settings.memory);
        let mut backoff = Backoff::new(FIRST_REOPEN_DELAY, MAX_REOPEN_DELAY);
        let mut first_attempt = Some(first_attempt);
        loop {
            let stream =
                self.get_stream(settings.own_requester(), &mut events, &settings.memory).await;
            let is_first = first_attempt.take().is_some();
            match stream {
                Ok(mut body) => {
                    if !is_first {
                        // Notifications may have been missed while the stream was closed.
                        settings.events.lists_changed();
                    }
                    let opened_at = Instant::now();
                    let read = read_events(&self.inbox, None, &mut events, &mut body).await;
                    if let Err(error) = read
                        && error.kind == ErrorKind::BadBody
                    {
                        settings.events.log(&format!("gave up its event stream: {error}"));
                    }
                    if opened_at.elapsed() > STABLE_AFTER {
                        backoff.reset();
                    }
                }
                Err(error) if is_first && error.status.is_some_and(|status| status < 500) => return,
                Err(_) => {
                    // The server may be refusing to resume, so the next attempt starts afresh.
                    events.last_id = None;
                    self.state.check_health.notify_one();
                }
            }
            let delay = backoff.next_delay();
            tracing::debug!(server = &*settings.server, ?delay, "reopening the session's stream");
            sleep(delay).await;
        }
    }

    /// Lets the server free the session.
    pub async fn delete_session(&self) {
        if self.has_session() {
            let request = self.build(http::Method::DELETE, self.state.revision());
            let requester = self.state.settings.own_requester();
            timeout(DELETE_TIMEOUT, self.session.send(requester, request)).await.ok();
        }
    }
}
