//! Which revision a request speaks, and what that revision requires of it.

use http::HeaderMap;

use super::context::MessageContext;
use super::session::{Session, format_id, random_id};
use super::session_store::SessionStore;
use crate::protocol::{
    Abilities, Json, LogLevel, Method, Object, Peer, Revision, RpcError, headers, is_id, meta,
};

/// Checks a request against its revision, and makes the [`Peer`] that stands for its caller.
///
/// `initialize` and `logging/setLevel`, which change a legacy session, take effect here.
pub fn make_peer(
    sessions: &SessionStore,
    context: &mut MessageContext,
    method: &Method,
    params: &Object,
    meta: &Object,
) -> Result<Peer, RpcError> {
    let progress_token = meta.get(meta::PROGRESS_TOKEN).filter(|token| is_id(token)).cloned();
    let revision = request_revision(context, method, meta)?;
    if revision.is_modern() {
        let capabilities =
            meta.object(meta::CAPABILITIES).ok_or_else(|| missing_meta(meta::CAPABILITIES))?;
        if let Some(header_map) = context.headers {
            check_routing_headers(header_map, method, params)?;
        }
        let log_level = match meta.get(meta::LOG_LEVEL) {
            Some(level) if !level.is_null() => Some(parse_log_level(level)?),
            _ => None,
        };
        let abilities = Abilities::declared(&capabilities, revision);
        let peer = Peer::new(revision, abilities, context.connection_id);
        return Ok(peer.with_notifications(log_level, progress_token));
    }
    match method {
        Method::Initialize => context.session = Some(open_session(context, params)?),
        Method::SetLevel => {
            let level = parse_log_level(params.get("level").unwrap_or(&Json::NULL))?;
            if let Some(client) = context.client_id() {
                sessions.set_log_level(context.caller.principal.holder(), client, level);
            }
        }
        _ => {}
    }
    let peer = match context.session {
        Some(session) => Peer::new(session.revision, session.abilities, context.client_id()),
        None => Peer::new(revision, Abilities::NONE, context.client_id()),
    };
    Ok(peer.with_notifications(context.log_level, progress_token))
}

/// The revision that `_meta` names, or else the session's, or else the header's.
fn request_revision(
    context: &MessageContext,
    method: &Method,
    meta: &Object,
) -> Result<Revision, RpcError> {
    if let Some(named) = meta.text(meta::VERSION) {
        if let Some(header_map) = context.headers {
            headers::check(header_map, &headers::VERSION, |given| given == named)?;
        }
        return parse_revision(&named);
    }
    // An unknown revision in the header is an error even within a session.
    let revision = header_revision(context, method)?;
    if let Some(session) = context.session {
        return Ok(session.revision);
    }
    let looks_modern = revision.is_modern()
        || matches!(method, Method::Discover | Method::Listen)
        || meta.has(meta::CAPABILITIES);
    if looks_modern {
        return Err(missing_meta(meta::VERSION));
    }
    Ok(revision)
}

fn header_revision(context: &MessageContext, method: &Method) -> Result<Revision, RpcError> {
    // `initialize` negotiates the revision in its params, whatever the header says.
    if *method == Method::Initialize {
        return Ok(Revision::NEWEST_LEGACY);
    }
    match context.headers.and_then(|header_map| header_map.get(headers::VERSION)) {
        Some(value) => parse_revision(&String::from_utf8_lossy(value.as_bytes())),
        // The specification's default: the last revision that had no such header.
        None => Ok(Revision::V2025_03_26),
    }
}

/// A modern request repeats its method and its target in headers, which must agree with the body.
fn check_routing_headers(
    header_map: &HeaderMap,
    method: &Method,
    params: &Object,
) -> Result<(), RpcError> {
    headers::check(header_map, &headers::METHOD, |given| given == method.as_str())?;
    if let Some(name) = method.name_param().and_then(|key| params.text(key)) {
        headers::check(header_map, &headers::NAME, |given| given == name)?;
    }
    Ok(())
}

/// A client that asks for a modern or an unknown revision gets the newest legacy one.
fn open_session(context: &MessageContext, params: &Object) -> Result<Session, RpcError> {
    let Some(requested) = params.text("protocolVersion") else {
        return Err(RpcError::invalid_params("`initialize` needs a protocolVersion"));
    };
    let revision = match Revision::parse(&requested) {
        Some(revision) if !revision.is_modern() => revision,
        _ => Revision::NEWEST_LEGACY,
    };
    let capabilities = params.object("capabilities").unwrap_or_default();
    let id = context.connection_id.unwrap_or_else(random_id);
    tracing::debug!(
        session = format_id(id),
        client = context.address.map(|address| address.ip().to_string()),
        user = context.caller.principal.user.as_deref(),
        revision = revision.as_str(),
        "session opened"
    );
    Ok(Session { id, revision, abilities: Abilities::declared(&capabilities, revision) })
}

fn parse_revision(name: &str) -> Result<Revision, RpcError> {
    Revision::parse(name).ok_or_else(|| RpcError::unsupported_version(name))
}

fn parse_log_level(level: &Json) -> Result<LogLevel, RpcError> {
    level.read().ok_or_else(|| {
        RpcError::invalid_params("Unknown log level; use one from debug to emergency")
    })
}

fn missing_meta(key: &str) -> RpcError {
    RpcError::invalid_params(format!("A {} request needs {key} in params._meta", Revision::MODERN))
}
