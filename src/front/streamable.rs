//! Streamable HTTP, in both eras.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use http::header::ACCEPT;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use hyper::body::Incoming;
use tokio::time::timeout;

use super::exchange::{Framing, Outgoing};
use super::inbound::Arrival;
use super::router::not_allowed;
use super::sessions::Session;
use super::{Front, reply};
use crate::dispatch::Caller;
use crate::http::{ResponseBody, add_retry_headers, json_response};
use crate::protocol::{
    Abilities, LogLevel, Malformed, Message, Method, Revision, RpcError, code, headers, split_batch,
};

/// An answer that takes longer comes as a stream, whose comments keep proxies from giving up.
const PLAIN_TIMEOUT: Duration = Duration::from_secs(2);

impl Front {
    /// The session that a request names, with its log level. An error if there is no such session.
    fn session(
        &self,
        caller: &Caller,
        head: &HeaderMap,
    ) -> Result<Option<(Session, Option<LogLevel>)>, RpcError> {
        let Some(token) = head.get(headers::SESSION) else { return Ok(None) };
        let session = Session::from_token(
            token.as_bytes(),
            &self.gateway.signer,
            caller.principal.user.as_deref(),
        );
        let live = session.and_then(|session| Some((session, self.sessions.visit(session.id)?)));
        live.map(Some)
            .ok_or_else(|| RpcError::invalid_request("Session not found; send `initialize` again"))
    }

    pub(super) async fn post(
        self: &Arc<Self>,
        caller: Caller,
        head: &Parts,
        body: Incoming,
        address: SocketAddr,
    ) -> Response<ResponseBody> {
        let principal = caller.principal.clone();
        let turn_away =
            |status, why: Malformed| self.turn_away(Some(&principal), address, status, why);
        let (bytes, share) =
            match self.read_body(body, caller.table.desired.settings.limits.request_size).await {
                Ok(read) => read,
                Err((status, error)) => return turn_away(status, error.into()),
            };
        let session = self.session(&caller, &head.headers);
        let known = session.as_ref().ok().copied().flatten();
        let mut arrival = Arrival {
            caller,
            session: known.map(|it| it.0),
            log_level: known.and_then(|it| it.1),
            connection: None,
            headers: Some(&head.headers),
            address: Some(address),
        };
        let can_stream = accepts_events(&head.headers);
        if let Some(session) = arrival.session.as_mut().filter(|_| !can_stream) {
            // A question could not reach this client.
            session.abilities = Abilities::NONE;
        }
        if let Some(messages) = split_batch(&bytes) {
            if let Err(error) = session {
                return turn_away(StatusCode::NOT_FOUND, error.into());
            }
            return match messages.and_then(|all| self.receive_batch(&mut arrival, &all, share)) {
                Ok(batch) if batch.is_empty() => reply::empty(StatusCode::ACCEPTED),
                Ok(batch) => Box::pin(respond(batch, false, can_stream)).await,
                Err(malformed) => turn_away(reply::status_of(&malformed), malformed),
            };
        }
        let message = match Message::parse(&bytes) {
            Ok(message) => message,
            Err(malformed) => return turn_away(StatusCode::BAD_REQUEST, malformed),
        };
        drop(bytes);
        let (id, is_greeting) = match &message {
            Message::Request { id, method: Method::Listen, .. } if !can_stream => {
                let error =
                    RpcError::invalid_request("Listening needs `Accept: text/event-stream`");
                let why = Malformed { id: Some(id.clone()), error };
                return turn_away(StatusCode::NOT_ACCEPTABLE, why);
            }
            Message::Request { id, method, .. } => (Some(id), *method == Method::Initialize),
            _ => (None, false),
        };
        // Neither a new start nor a stateless request depends on an old session.
        if let Err(error) = session
            && !is_greeting
            && head.headers.get(headers::VERSION).is_none_or(|it| it != Revision::MODERN.as_str())
        {
            return turn_away(StatusCode::NOT_FOUND, Malformed { id: id.cloned(), error });
        }
        let exchange = match self.receive(&mut arrival, message, &mut Some(share)) {
            Ok(Some(exchange)) => exchange,
            Ok(None) => return reply::empty(StatusCode::ACCEPTED),
            Err(malformed) => return reply::error(StatusCode::BAD_REQUEST, malformed),
        };
        let (is_modern, greeted) =
            (exchange.peer.revision.is_modern(), arrival.session.filter(|_| is_greeting));
        drop(arrival);
        let mut response = respond(exchange, is_modern, can_stream && !is_greeting).await;
        if let Some(session) = greeted.filter(|_| !is_modern) {
            let token = session.token(&self.gateway.signer, principal.user.as_deref());
            response
                .headers_mut()
                .extend(HeaderValue::try_from(token).map(|it| (headers::SESSION, it)));
        }
        response
    }

    /// GET opens a session's notification stream, and DELETE ends the session.
    pub(super) fn manage_session(
        self: &Arc<Self>,
        caller: Caller,
        head: &Parts,
        address: SocketAddr,
    ) -> Response<ResponseBody> {
        match self.session(&caller, &head.headers) {
            Err(error) => self.turn_away(
                Some(&caller.principal),
                address,
                StatusCode::NOT_FOUND,
                error.into(),
            ),
            Ok(None) => not_allowed("POST"),
            Ok(Some((session, _))) if head.method == http::Method::GET => reply::events(
                None,
                self.notifications(caller, session).map(|it| it.to_bytes(Framing::Event)),
            ),
            Ok(Some((session, _))) => {
                self.sessions.end(session.id);
                self.gateway.end_session(session.id);
                reply::empty(StatusCode::OK)
            }
        }
    }
}

fn accepts_events(head: &HeaderMap) -> bool {
    let takes = |value: &HeaderValue| {
        value.to_str().is_ok_and(|it| it.contains("text/event-stream") || it.contains("/*"))
    };
    head.get_all(ACCEPT).iter().any(takes) || !head.contains_key(ACCEPT)
}

/// Plain JSON if the answer is the first thing to say and comes soon, and otherwise a stream.
async fn respond<S>(messages: S, is_modern: bool, can_stream: bool) -> Response<ResponseBody>
where
    S: Stream<Item = Outgoing> + Unpin + Send + 'static,
{
    let mut messages = Outliving { messages: Some(messages), outlives: !is_modern };
    // Taking the body has woken this task, so a call that began now would be polled twice.
    next_turn().await;
    let first = loop {
        match timeout(PLAIN_TIMEOUT, messages.next()).await {
            Ok(Some(Outgoing::Interim(_))) | Err(_) if !can_stream => {}
            Ok(Some(answer @ (Outgoing::Answer(_) | Outgoing::Answers(_)))) => {
                let response = plain(&answer, is_modern);
                drop((answer, messages));
                // Answers that are ready together then leave together, which costs less CPU.
                next_turn().await;
                return response;
            }
            first => break first.ok().flatten(),
        }
    };
    let as_event = |outgoing: Outgoing| outgoing.to_bytes(Framing::Event);
    reply::events(first.map(as_event), messages.map(as_event))
}

/// Lets the other tasks that are ready run. tokio's `yield_now` would wait for the sockets too.
async fn next_turn() {
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

fn plain(answer: &Outgoing, is_modern: bool) -> Response<ResponseBody> {
    let body = answer.to_bytes(Framing::Body);
    let Outgoing::Answer(Message::Response { outcome: Err(error), .. }) = answer else {
        return json_response(StatusCode::OK, body).map(ResponseBody::Whole);
    };
    let status = match error.code {
        code::RATE_LIMITED => StatusCode::TOO_MANY_REQUESTS,
        code::UNAUTHORIZED => StatusCode::UNAUTHORIZED,
        code::METHOD_NOT_FOUND if is_modern => StatusCode::NOT_FOUND,
        code::HEADER_MISMATCH | code::MISSING_CAPABILITY if is_modern => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    };
    let mut response = json_response(status, body);
    add_retry_headers(&mut response, reply::retry_after(error));
    response.map(ResponseBody::Whole)
}

/// Before 2026-07-28 a disconnect does not cancel, so the work goes on with nobody listening.
struct Outliving<S: Stream<Item = Outgoing> + Unpin + Send + 'static> {
    messages: Option<S>,
    outlives: bool,
}

impl<S: Stream<Item = Outgoing> + Unpin + Send> Stream for Outliving<S> {
    type Item = Outgoing;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Outgoing>> {
        let Some(messages) = &mut self.messages else { return Poll::Ready(None) };
        let next = ready!(messages.poll_next_unpin(cx));
        if !matches!(next, Some(Outgoing::Interim(_))) {
            self.messages = None;
        }
        Poll::Ready(next)
    }
}

impl<S: Stream<Item = Outgoing> + Unpin + Send> Drop for Outliving<S> {
    fn drop(&mut self) {
        if let Some(mut messages) = self.messages.take().filter(|_| self.outlives) {
            // It is given up at a question, which nobody could answer.
            tokio::spawn(async move {
                while let Some(Outgoing::Interim(Message::Notification { .. })) =
                    messages.next().await
                {}
            });
        }
    }
}
