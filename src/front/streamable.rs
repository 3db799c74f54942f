//! The Streamable HTTP transport: POST sends messages, and GET and DELETE act on a legacy session.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use hyper::body::Incoming;

use super::batch::Batch;
use super::context::MessageContext;
use super::exchange::Exchange;
use super::inbound::charge_message;
use super::outgoing::Outgoing;
use super::post_response::{ResponseOptions, respond};
use super::refusal::Refusal;
use super::reply;
use super::request_body::read_body;
use super::session::Session;
use super::shared::Front;
use crate::capacity::{Charge, REQUEST_COST};
use crate::dispatch::Caller;
use crate::http::{HttpError, ResponseBody};
use crate::protocol::{
    Abilities, Json, LogLevel, Malformed, Message, Method, Revision, RpcError, headers, split_batch,
};
use crate::state::{explain_failure, is_unavailable};

/// What a request's `Mcp-Session-Id` stands for.
#[derive(Clone, Copy)]
enum SessionLookup {
    NoHeader,
    /// The token is made up, or another user's, or its session has ended.
    NotFound,
    Found {
        session: Session,
        log_level: Option<LogLevel>,
    },
}

/// What came of the messages in a POST.
enum Received {
    /// There is nothing to answer.
    Accepted,
    /// A request failed its revision's checks. Unlike a [`Refusal`], it is already in the log.
    Invalid(Malformed),
    Request {
        exchange: Exchange,
        /// All that it sends comes before its answer.
        is_listen: bool,
    },
    /// The response must carry the new session's token.
    Initialize {
        exchange: Exchange,
        token: Option<HeaderValue>,
    },
    Batch(Batch),
}

pub async fn post(
    front: &Arc<Front>,
    caller: Caller,
    header_map: &HeaderMap,
    body: Incoming,
    client: SocketAddr,
) -> Result<Response<ResponseBody>, Refusal> {
    let max_size = caller.table.desired.settings.limits.request_size;
    let charge = front.memory_of(&caller).empty_charge();
    let body = read_body(body, max_size, charge.share()).await?;
    let can_stream = accepts_event_stream(header_map);
    let response = match receive(front, caller, header_map, body, charge, client, can_stream)? {
        Received::Accepted => reply::empty(StatusCode::ACCEPTED),
        Received::Invalid(malformed) => reply::error(StatusCode::BAD_REQUEST, malformed),
        Received::Request { exchange, is_listen } => {
            let mut options = ResponseOptions::for_request(&exchange, can_stream);
            options.expects_interim |= is_listen;
            respond(exchange, options, &front.detached_calls).await
        }
        Received::Initialize { exchange, token } => {
            let options = ResponseOptions::for_request(&exchange, false);
            let mut response = respond(exchange, options, &front.detached_calls).await;
            if let Some(token) = token {
                response.headers_mut().insert(headers::SESSION_ID, token);
            }
            response
        }
        // Boxed, so that it does not enlarge the future of every other request.
        Received::Batch(batch) => {
            Box::pin(respond(batch, ResponseOptions::for_batch(can_stream), &front.detached_calls))
                .await
        }
    };
    Ok(response)
}

/// Opens the session's notification stream.
pub fn get(
    front: &Arc<Front>,
    caller: Caller,
    header_map: &HeaderMap,
) -> Result<Response<ResponseBody>, Refusal> {
    match look_up_session(front, &caller, header_map) {
        SessionLookup::NoHeader => Ok(reply::method_not_allowed("POST")),
        SessionLookup::NotFound => Err(session_not_found(None)),
        SessionLookup::Found { session, .. } => {
            let notifications = Exchange::for_notifications(front, caller, session);
            Ok(reply::event_stream(None, notifications.map(Outgoing::into_event)))
        }
    }
}

/// Ends the session.
pub async fn delete(
    front: &Front,
    caller: &Caller,
    header_map: &HeaderMap,
) -> Result<Response<ResponseBody>, Refusal> {
    match look_up_session(front, caller, header_map) {
        SessionLookup::NoHeader => Ok(reply::method_not_allowed("POST")),
        SessionLookup::NotFound => Err(session_not_found(None)),
        SessionLookup::Found { session, .. } => {
            front.end_session(caller.owner(), session.id, "its client sent DELETE");
            let user = caller.principal.user.as_deref();
            if let Err(error) = front.gateway.ended_sessions.add(user, session.id).await {
                let why = explain_failure("a session's end", &error);
                // A full disk only matters after a restart, but other replicas would serve it now.
                if is_unavailable(&error) {
                    let message = format!("The gateway {why}");
                    return Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message).into());
                }
            }
            Ok(reply::empty(StatusCode::OK))
        }
    }
}

/// Takes `caller` and `body` by value, so that neither is kept while a call runs.
fn receive(
    front: &Arc<Front>,
    caller: Caller,
    header_map: &HeaderMap,
    bytes: Bytes,
    mut charge: Charge,
    client: SocketAddr,
    can_stream: bool,
) -> Result<Received, Refusal> {
    let lookup = look_up_session(front, &caller, header_map);
    let is_session_lost = matches!(lookup, SessionLookup::NotFound);
    let mut context = MessageContext {
        caller,
        session: None,
        log_level: None,
        connection_id: None,
        headers: Some(header_map),
        address: Some(client),
    };
    if let SessionLookup::Found { mut session, log_level } = lookup {
        if !can_stream {
            // A server's question could not reach this client.
            session.abilities = session.abilities.without(Abilities::QUESTIONS);
        }
        context.session = Some(session);
        context.log_level = log_level;
    }
    if let Some(messages) = split_batch(&bytes) {
        if is_session_lost {
            return Err(session_not_found(None));
        }
        let batch = front.receive_batch(&mut context, &messages?, charge)?;
        return Ok(if batch.is_empty() { Received::Accepted } else { Received::Batch(batch) });
    }
    let message = Message::parse(&bytes)?;
    if !can_stream && let Message::Request { id, method: Method::Listen, .. } = message {
        let error = RpcError::invalid_request("Listening needs `Accept: text/event-stream`");
        return Err(Refusal::new(StatusCode::NOT_ACCEPTABLE, Malformed { id: Some(id), error }));
    }
    if is_session_lost && depends_on_session(&message, header_map) {
        return Err(session_not_found(request_id(&message)));
    }
    let is_listen = matches!(message, Message::Request { method: Method::Listen, .. });
    // Its connection is charged for an open stream.
    let prepaid = if is_listen { REQUEST_COST } else { 0 };
    charge_message(&message, prepaid, &mut charge)?;
    Ok(receive_message(front, &mut context, message, charge))
}

fn receive_message(
    front: &Arc<Front>,
    context: &mut MessageContext,
    message: Message,
    charge: Charge,
) -> Received {
    let is_initialize = matches!(message, Message::Request { method: Method::Initialize, .. });
    let is_listen = matches!(message, Message::Request { method: Method::Listen, .. });
    let exchange = match front.receive(context, message, charge) {
        Ok(Some(exchange)) => exchange,
        Ok(None) => return Received::Accepted,
        Err(malformed) => return Received::Invalid(malformed),
    };
    if !is_initialize {
        return Received::Request { exchange, is_listen };
    }
    let token = match context.session {
        Some(session) if !exchange.is_modern() => {
            session.to_token(&front.gateway.signer, &context.caller.principal).try_into().ok()
        }
        _ => None,
    };
    Received::Initialize { exchange, token }
}

/// Finding a session counts as using it.
fn look_up_session(front: &Front, caller: &Caller, header_map: &HeaderMap) -> SessionLookup {
    let Some(token) = header_map.get(headers::SESSION_ID) else { return SessionLookup::NoHeader };
    if let Some(session) =
        Session::from_token(token.as_bytes(), &front.gateway.signer, &caller.principal)
        && let Ok(log_level) = front.sessions.touch(session.id)
        && !front.gateway.ended_sessions.contains(caller.principal.user.as_deref(), session.id)
    {
        return SessionLookup::Found { session, log_level };
    }
    SessionLookup::NotFound
}

/// `initialize` starts a new session and a modern message needs none, whatever header they carry.
fn depends_on_session(message: &Message, header_map: &HeaderMap) -> bool {
    let is_initialize = matches!(message, Message::Request { method: Method::Initialize, .. });
    let is_modern =
        header_map.get(headers::VERSION).is_some_and(|name| name == Revision::MODERN.as_str());
    !is_initialize && !is_modern
}

fn request_id(message: &Message) -> Option<Json> {
    match message {
        Message::Request { id, .. } => Some(id.clone()),
        _ => None,
    }
}

fn session_not_found(id: Option<Json>) -> Refusal {
    let error = RpcError::invalid_request("Session not found; send `initialize` again");
    Refusal::new(StatusCode::NOT_FOUND, Malformed { id, error })
}

/// A request with no `Accept` header accepts anything.
fn accepts_event_stream(header_map: &HeaderMap) -> bool {
    let allows_it = |value: &HeaderValue| {
        value.to_str().is_ok_and(|text| text.contains("text/event-stream") || text.contains("/*"))
    };
    header_map.get_all(ACCEPT).iter().any(allows_it) || !header_map.contains_key(ACCEPT)
}
