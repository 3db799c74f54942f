//! Acting on a client's message, whichever transport it came on.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;

use super::batch::Batch;
use super::context::MessageContext;
use super::exchange::Exchange;
use super::revision::make_peer;
use super::shared::Front;
use crate::capacity::{Charge, REQUEST_COST, SMALL_PIECE};
use crate::dispatch::{Caller, CallerRequest};
use crate::protocol::{
    Abilities, Json, MAX_BATCH_MESSAGES, Malformed, Message, Method, Object, Peer, Revision,
    RpcError, headers, meta,
};
use crate::table::Scope;
use crate::telemetry::{
    CallRecorder, IncomingTraceContext, RequestArrival, RequestFailure, RequestStatus,
};

/// A member of `params` or `_meta` is split off, and again for the server. The usual few are part
/// of a request's cost.
const MEMBER_COST: usize = 256;
const FREE_MEMBERS: usize = 32;
const MAX_MEMBERS_IN_META: usize = 256;

/// What is learned from a request that meets its revision's requirements.
struct Checked {
    peer: Peer,
    meta: Object,
}

/// What a message is charged for itself, apart from its bytes. Only a request is kept.
fn cost_of(message: &Message) -> usize {
    let Message::Request { params, .. } = message else { return 0 };
    let meta = params.get("_meta").map_or(&[][..], Json::as_bytes);
    // Each member has a colon.
    let in_meta = memchr::memchr_iter(b':', meta).take(MAX_MEMBERS_IN_META).count();
    REQUEST_COST + (params.iter().count() + in_meta).saturating_sub(FREE_MEMBERS) * MEMBER_COST
}

/// Charges a message that came alone, less what is `prepaid`. An error is not yet in the log.
pub fn charge_message(
    message: &Message,
    prepaid: usize,
    charge: &mut Charge,
) -> Result<(), Malformed> {
    let Message::Request { id, .. } = message else { return Ok(()) };
    let charged = charge.resize(cost_of(message) - prepaid);
    charged.map_err(|no_room| Malformed { id: Some(id.clone()), error: no_room.into() })
}

impl Front {
    /// Starts a request and returns its exchange, or acts on a notification or a response at once.
    ///
    /// An error is the answer to a request, and is already in the request log.
    pub fn receive(
        self: &Arc<Self>,
        context: &mut MessageContext,
        message: Message,
        charge: Charge,
    ) -> Result<Option<Exchange>, Malformed> {
        match message {
            Message::Request { id, method, params } => {
                return self.start_request(context, id, method, params, charge).map(Some);
            }
            Message::Notification { method: Method::Cancelled, params } => {
                if let Some(client) = context.client_id()
                    && let Some(id) = params.get("requestId")
                {
                    self.in_flight.cancel_call(client, id);
                }
            }
            Message::Response { id: Some(id), outcome } => {
                if let Some(client) = context.client_id()
                    && let Some(id) = id.read()
                {
                    self.in_flight.answer_question(client, id, outcome);
                }
            }
            Message::Notification { .. } | Message::Response { id: None, .. } => {}
        }
        Ok(None)
    }

    /// Receives each message of a batch. An error refuses all of it, and is not yet in the log.
    pub fn receive_batch(
        self: &Arc<Self>,
        context: &mut MessageContext,
        messages: &[Bytes],
        mut charge: Charge,
    ) -> Result<Batch, Malformed> {
        check_batch(context, messages.len())?;
        let messages: Vec<_> = messages.iter().map(parse_batched).collect();
        // All of it is refused before any of it runs.
        let cost = messages.iter().map(|parsed| parsed.as_ref().map_or(SMALL_PIECE, cost_of)).sum();
        charge.resize(cost).map_err(RpcError::from)?;
        let mut batch = Batch::new(charge);
        for parsed in messages {
            let received = parsed.and_then(|message| {
                let charge = batch.split_charge(cost_of(&message));
                self.receive(context, message, charge)
            });
            match received {
                Ok(Some(exchange)) => batch.add_request(exchange),
                Ok(None) => {}
                Err(malformed) => batch.add_error(malformed),
            }
        }
        Ok(batch)
    }

    fn start_request(
        self: &Arc<Self>,
        context: &mut MessageContext,
        id: Json,
        method: Method,
        mut params: Object,
        charge: Charge,
    ) -> Result<Exchange, Malformed> {
        let checked = take_meta(&mut params).and_then(|meta| {
            let peer = make_peer(&self.sessions, context, &method, &params, &meta)?;
            Ok(Checked { peer, meta })
        });
        let recorder = self.start_recording(context, &id, &method, checked.as_ref().ok());
        let Checked { peer, mut meta } = match checked {
            Ok(checked) => checked,
            Err(error) => {
                let failure = RequestFailure { code: Some(error.code), message: &error.message };
                recorder.finish(RequestStatus::Error, Some(failure));
                return Err(Malformed { id: Some(id), error });
            }
        };
        let mut peer = peer.charged_to(charge.share().clone());
        // No client would show the page of a tool that is called through `call_tool`.
        if context.caller.scope == Scope::Search {
            peer.abilities = peer.abilities.without(Abilities::APPS);
        }
        let peer = Arc::new(peer);
        meta.retain(|key| !meta::HOP_BY_HOP.contains(&key));
        let param_headers = match context.headers {
            Some(header_map) if peer.revision.is_modern() => Some(param_headers(header_map)),
            _ => None,
        };
        let subscriptions = match (&method, peer.client) {
            (Method::Subscribe | Method::Unsubscribe, Some(client)) => {
                Some(self.sessions.subscriptions(context.caller.principal.holder(), client))
            }
            _ => None,
        };
        let caller = Caller { session: peer.client, ..context.caller.clone() };
        let request = CallerRequest {
            id: id.clone(),
            method,
            params,
            meta,
            param_headers,
            peer: peer.clone(),
            subscriptions,
            must_be_read_only: false,
            wants_whole_result: false,
        };
        let call = Box::pin(self.gateway.clone().serve(caller, request, recorder));
        Ok(Exchange::for_request(self, id, peer, call, charge))
    }

    /// `checked` is `None` for a request that is about to be refused.
    fn start_recording(
        &self,
        context: &MessageContext,
        id: &Json,
        method: &Method,
        checked: Option<&Checked>,
    ) -> CallRecorder {
        let principal = &context.caller.principal;
        let traceparent = checked.and_then(|checked| checked.meta.text("traceparent"));
        let tracestate = checked.and_then(|checked| checked.meta.text("tracestate"));
        self.gateway.telemetry.start_recording(RequestArrival {
            account_id: principal.account_id.as_ref(),
            key: principal.key.as_ref(),
            method: method.as_str(),
            known_method: method.known(),
            id: Some(id.as_bytes()),
            revision: checked.map(|checked| checked.peer.revision.as_str()),
            session: context.session.map(|session| session.id),
            client_address: context.address,
            meta_trace_context: traceparent.as_deref().map(|traceparent| IncomingTraceContext {
                traceparent,
                tracestate: tracestate.as_deref(),
            }),
            header_trace_context: context.header_text(headers::TRACEPARENT).map(|traceparent| {
                IncomingTraceContext {
                    traceparent,
                    tracestate: context.header_text(headers::TRACESTATE),
                }
            }),
        })
    }
}

fn check_batch(context: &MessageContext, message_count: usize) -> Result<(), RpcError> {
    let revision = match context.session {
        Some(session) => Some(session.revision),
        None => context.header_text(headers::VERSION).and_then(Revision::parse),
    };
    if let Some(revision) = revision
        && revision > Revision::V2025_03_26
    {
        let message = format!("Revision {revision} has no batches; send one message at a time");
        return Err(RpcError::invalid_request(message));
    }
    if message_count == 0 {
        let message = format!("A batch holds 1 to {MAX_BATCH_MESSAGES} messages");
        return Err(RpcError::invalid_request(message));
    }
    Ok(())
}

fn parse_batched(bytes: &Bytes) -> Result<Message, Malformed> {
    match Message::parse(bytes)? {
        Message::Request { id, method: Method::Initialize, .. } => {
            let error = RpcError::invalid_request("`initialize` cannot be batched");
            Err(Malformed { id: Some(id), error })
        }
        message => Ok(message),
    }
}

/// Removes `_meta` from the params. One that is missing or null counts as empty.
fn take_meta(params: &mut Object) -> Result<Object, RpcError> {
    match params.remove("_meta") {
        Some(meta) if !meta.is_null() => {
            meta.small_object().map_err(|error| RpcError::invalid_params(format!("_meta: {error}")))
        }
        _ => Ok(Object::new()),
    }
}

/// The `Mcp-Param-*` headers, in which a modern client repeats some of a tool's arguments.
fn param_headers(header_map: &HeaderMap) -> HeaderMap {
    header_map
        .iter()
        .filter(|(name, _)| name.as_str().starts_with(headers::PARAM_PREFIX))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
