//! What a client's message means, whichever transport it came on.

use std::net::SocketAddr;
use std::sync::Arc;

use http::HeaderMap;

use super::Front;
use super::capacity::Share;
use super::exchange::{Batch, Exchange};
use super::sessions::{Session, random_id};
use crate::dispatch::{Caller, Request};
use crate::protocol::{
    Abilities, Feature, Json, LogLevel, Malformed, Message, Method, Object, Peer, Revision,
    RpcError, headers, is_id, meta,
};
use crate::table::Principal;
use crate::telemetry::{self, Begin, Status, TraceParent};

const MAX_BATCH: usize = 100;

/// Who sent a message, and how.
#[derive(Clone)]
pub struct Arrival<'a> {
    pub caller: Caller,
    /// Set by `initialize`.
    pub session: Option<Session>,
    pub log_level: Option<LogLevel>,
    /// Names the client where a connection of its own does.
    pub connection: Option<u64>,
    /// On Streamable HTTP.
    pub headers: Option<&'a HeaderMap>,
    pub address: Option<SocketAddr>,
}

impl Arrival<'_> {
    fn client(&self) -> Option<u64> {
        self.connection.or(self.session.map(|session| session.id))
    }
}

impl Front {
    /// Starts a request, which takes the share, or acts on any other message.
    pub(super) fn receive(
        self: &Arc<Self>,
        arrival: &mut Arrival,
        message: Message,
        share: &mut Option<Share>,
    ) -> Result<Option<Exchange>, Malformed> {
        match (message, arrival.client()) {
            (Message::Request { id, method, params }, _) => {
                return self.request(arrival, id, method, params, share).map(Some);
            }
            (Message::Notification { method: Method::Cancelled, params }, Some(client)) => {
                params.get("requestId").inspect(|id| self.sessions.cancel(client, id));
            }
            (Message::Response { id: Some(id), outcome }, Some(client)) => {
                id.read()
                    .into_iter()
                    .for_each(|id| self.sessions.answer(client, id, outcome.clone()));
            }
            _ => {}
        }
        Ok(None)
    }

    pub(super) fn receive_batch(
        self: &Arc<Self>,
        arrival: &mut Arrival,
        messages: &[bytes::Bytes],
        mut share: Share,
    ) -> Result<Batch, Malformed> {
        let in_header = arrival
            .headers
            .and_then(|all| Revision::parse(all.get(headers::VERSION)?.to_str().ok()?));
        let revision = arrival.session.map(|session| session.revision).or(in_header);
        let refuse =
            |why: String| Err(Malformed { id: None, error: RpcError::invalid_request(why) });
        if let Some(revision) = revision.filter(|&revision| revision > Revision::V2025_03_26) {
            return refuse(format!(
                "Revision {revision} has no batches; send one message at a time"
            ));
        }
        if !(1..=MAX_BATCH).contains(&messages.len()) {
            return refuse(format!("A batch holds 1 to {MAX_BATCH} messages"));
        }
        // Each message weighs as if it had come alone. The body's share covers the first.
        share.grow(messages.len() - 1)?;
        let mut batch = Batch::new(share);
        for bytes in messages {
            let received = Message::parse(bytes).and_then(|message| match message {
                Message::Request { id, method: Method::Initialize, .. } => Err(Malformed {
                    id: Some(id),
                    error: RpcError::invalid_request("`initialize` cannot be batched"),
                }),
                message => self.receive(arrival, message, &mut None),
            });
            batch.add(received);
        }
        Ok(batch)
    }

    fn request(
        self: &Arc<Self>,
        arrival: &mut Arrival,
        id: Json,
        method: Method,
        mut params: Object,
        share: &mut Option<Share>,
    ) -> Result<Exchange, Malformed> {
        let meta = params.remove("_meta").filter(|meta| !meta.is_null()).map(|meta| meta.object());
        let meta =
            meta.transpose().map_err(|error| RpcError::invalid_params(format!("_meta: {error}")));
        let examined = meta.and_then(|meta| {
            let meta = meta.unwrap_or_default();
            Ok((self.peer(arrival, &method, &params, &meta)?, meta))
        });
        let (parent, state) = examined
            .as_ref()
            .map_or((None, None), |(_, it)| (it.text("traceparent"), it.text("tracestate")));
        let in_header = |name| arrival.headers?.get(name)?.to_str().ok();
        let principal = &arrival.caller.principal;
        let record = self.gateway.telemetry.begin(Begin {
            user: principal.user.as_ref(),
            key: principal.key.as_ref(),
            method: method.as_str(),
            known_method: method.known(),
            id: Some(id.as_bytes()),
            revision: examined.as_ref().ok().map(|(peer, _)| peer.revision.as_str()),
            session: arrival.session.map(|session| session.id),
            client: arrival.address,
            parent: parent
                .as_deref()
                .map(|traceparent| TraceParent { traceparent, tracestate: state.as_deref() }),
            header: in_header(headers::TRACEPARENT).map(|traceparent| TraceParent {
                traceparent,
                tracestate: in_header(headers::TRACESTATE),
            }),
        });
        let (peer, mut meta) = match examined {
            Ok((peer, meta)) => (Arc::new(peer), meta),
            Err(error) => {
                record.finish(
                    Status::Error,
                    Some(telemetry::Failure { code: Some(error.code), message: &error.message }),
                );
                return Err(Malformed { id: Some(id), error });
            }
        };
        meta.retain(|key| !meta::HOP_BY_HOP.contains(&key));
        let mirrored = arrival.headers.filter(|_| peer.revision.is_modern()).map(|all| {
            let mirrors =
                all.iter().filter(|(name, _)| name.as_str().starts_with(headers::PARAM_PREFIX));
            mirrors.map(|(name, value)| (name.clone(), value.clone())).collect()
        });
        let subscribes = matches!(method, Method::Subscribe | Method::Unsubscribe);
        let subscriptions =
            peer.client.filter(|_| subscribes).map(|client| self.sessions.subscriptions(client));
        let mut share = share.take();
        // An open stream weighs only what its body does, where it counts as a connection instead.
        if method == Method::Listen && arrival.connection.is_none() {
            share.iter_mut().for_each(|share| share.shrink(1));
        }
        let caller = Caller { session: peer.client, ..arrival.caller.clone() };
        let request = Request {
            id: id.clone(),
            method,
            params,
            meta,
            mirrored,
            peer: peer.clone(),
            subscriptions,
        };
        Ok(Exchange::new(
            self,
            id,
            peer,
            Box::pin(self.gateway.clone().serve(caller, request, record)),
            share,
        ))
    }

    /// Works out the request's era, and checks what that era asks of it.
    fn peer(
        &self,
        arrival: &mut Arrival,
        method: &Method,
        params: &Object,
        meta: &Object,
    ) -> Result<Peer, RpcError> {
        let progress_token = meta.get(meta::PROGRESS_TOKEN).filter(|token| is_id(token)).cloned();
        let revision = revision_of(arrival, method, meta)?;
        if revision.is_modern() {
            let capabilities =
                meta.object(meta::CAPABILITIES).ok_or_else(|| lacks(meta::CAPABILITIES))?;
            if let Some(all) = arrival.headers {
                headers::check(all, &headers::METHOD, |given| given == method.as_str())?;
                if let Some(name) = method.target().and_then(|key| params.text(key)) {
                    headers::check(all, &headers::NAME, |given| given == name)?;
                }
            }
            let level = meta
                .get(meta::LOG_LEVEL)
                .filter(|level| !level.is_null())
                .map(log_level)
                .transpose()?;
            let peer = Peer::new(
                revision,
                Abilities::declared(&capabilities, revision),
                arrival.connection,
            );
            return Ok(peer.hearing(level, progress_token));
        }
        match (method, arrival.client()) {
            (Method::Initialize, _) => {
                let wish = params.text("protocolVersion");
                let wish = wish.ok_or_else(|| {
                    RpcError::invalid_params("`initialize` needs a protocolVersion")
                })?;
                let revision = Revision::parse(&wish)
                    .filter(|it| !it.is_modern())
                    .unwrap_or(Revision::NEWEST_LEGACY);
                let abilities = Abilities::declared(
                    &params.object("capabilities").unwrap_or_default(),
                    revision,
                );
                arrival.session = Some(Session {
                    id: arrival.connection.unwrap_or_else(random_id),
                    revision,
                    abilities,
                });
            }
            (Method::SetLevel, client) => {
                let level = log_level(params.get("level").unwrap_or(&Json::NULL))?;
                client.inspect(|&client| self.sessions.set_log_level(client, level));
            }
            _ => {}
        }
        let (revision, abilities) =
            arrival.session.map_or((revision, Abilities::NONE), |it| (it.revision, it.abilities));
        Ok(Peer::new(revision, abilities, arrival.client())
            .hearing(arrival.log_level, progress_token))
    }

    /// A legacy session's notifications that belong to no request.
    pub(super) fn notifications(self: &Arc<Self>, caller: Caller, session: Session) -> Exchange {
        let peer = Arc::new(Peer::new(session.revision, session.abilities, Some(session.id)));
        let (subscriptions, over) =
            (self.sessions.subscriptions(session.id), self.sessions.open_stream(session.id));
        let (gateway, listener, guard) =
            (self.gateway.clone(), peer.clone(), over.clone().drop_guard());
        Exchange::without_answer(self, peer, async move {
            let (mut caller, _guard) = (Caller { session: Some(session.id), ..caller }, guard);
            let following =
                gateway
                    .follow(&mut caller, &listener, &Feature::ALL, &subscriptions, |params| params);
            over.run_until_cancelled(following).await;
        })
    }

    /// Logs a request that was refused before it could be understood.
    pub(super) fn record_refusal(
        &self,
        who: Option<&Principal>,
        client: Option<SocketAddr>,
        status: Status,
        error: &RpcError,
    ) {
        let record = self.gateway.telemetry.begin(Begin {
            user: who.and_then(|who| who.user.as_ref()),
            key: who.and_then(|who| who.key.as_ref()),
            client,
            ..Begin::default()
        });
        record.finish(
            status,
            Some(telemetry::Failure { code: Some(error.code), message: &error.message }),
        );
    }
}

fn revision_of(arrival: &Arrival, method: &Method, meta: &Object) -> Result<Revision, RpcError> {
    if let Some(named) = meta.text(meta::VERSION) {
        if let Some(all) = arrival.headers {
            headers::check(all, &headers::VERSION, |given| given == named)?;
        }
        return Revision::parse(&named).ok_or_else(|| RpcError::unsupported_version(&named));
    }
    let in_header = arrival.headers.and_then(|all| all.get(headers::VERSION));
    let in_header = in_header.map(|value| String::from_utf8_lossy(value.as_bytes()));
    let revision = match in_header {
        // The body says which revision `initialize` is about.
        _ if *method == Method::Initialize => Revision::NEWEST_LEGACY,
        Some(named) => {
            Revision::parse(&named).ok_or_else(|| RpcError::unsupported_version(&named))?
        }
        None => Revision::V2025_03_26,
    };
    let looks_modern = revision.is_modern() || matches!(method, Method::Discover | Method::Listen);
    match arrival.session {
        Some(session) => Ok(session.revision),
        None if looks_modern || meta.has(meta::CAPABILITIES) => Err(lacks(meta::VERSION)),
        None => Ok(revision),
    }
}

fn lacks(key: &str) -> RpcError {
    RpcError::invalid_params(format!("A {} request needs {key} in params._meta", Revision::MODERN))
}

fn log_level(level: &Json) -> Result<LogLevel, RpcError> {
    level.read().ok_or_else(|| {
        RpcError::invalid_params("Unknown log level; use one from debug to emergency")
    })
}
