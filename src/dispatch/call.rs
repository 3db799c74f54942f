//! The requests that reach a server or a backend.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU32;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::route::unknown;
use super::seal::ROUND_LIFE;
use super::{Caller, Failure, Gateway, Request, arguments};
use crate::backend::CallContext;
use crate::protocol::{CallError, Json, Listing, Method, Object, RpcError, code};
use crate::table::{Entry, Group};
use crate::telemetry::{self, Trace};

/// Where an allowed request goes.
pub struct Route {
    pub group: Arc<Group>,
    /// `None` for a resource.
    pub entry: Option<usize>,
    /// What the upstream calls it.
    pub name: Json,
    pub arguments: Option<Json>,
}

/// What a request is about, and the object and key that name it.
fn target(request: &Request) -> Result<(Listing, Option<Object>, &'static str), RpcError> {
    Ok(match request.method {
        Method::CallTool => (Listing::Tools, None, "name"),
        Method::GetPrompt => (Listing::Prompts, None, "name"),
        Method::ReadResource => (Listing::Resources, None, "uri"),
        _ => {
            let reference = request.params.object("ref").unwrap_or_default();
            arguments::refuse_lookalikes(&reference)?;
            match reference.text("type").as_deref() {
                Some("ref/prompt") => (Listing::Prompts, Some(reference), "name"),
                Some("ref/resource") => (Listing::Templates, Some(reference), "uri"),
                _ => {
                    return Err(RpcError::invalid_params(
                        "`ref` must be a ref/prompt or a ref/resource",
                    ));
                }
            }
        }
    })
}

impl Caller {
    /// `None` if there is no such name, as far as the caller may know.
    pub(super) fn route(
        &self,
        listing: Listing,
        name: &str,
        request: &Request,
        record: &mut telemetry::Call,
    ) -> Result<Option<Route>, Failure> {
        let index = self.find(listing, name);
        if listing == Listing::Resources || listing == Listing::Templates && index.is_none() {
            let Some((group, uri)) = self.resource(name) else { return Ok(None) };
            record.routed(&group.name, index.map(|index| &self.table.entries[index].original));
            return Ok(Some(Route {
                group,
                entry: None,
                name: uri.as_str().into(),
                arguments: None,
            }));
        }
        let Some(index) = index else { return Ok(None) };
        let entry = &self.table.entries[index];
        record.routed(&entry.server, Some(&entry.original));
        let mut arguments = None;
        if request.method != Method::Complete {
            let given = request.params.get("arguments");
            if let Some(headers) = &request.mirrored {
                entry
                    .mirrors
                    .without(|name| entry.fixed_args.get(name).is_some())
                    .check(given, headers)?;
            }
            arguments = arguments::prepare(entry, given, self.principal.is_conditional(index))?;
            if !self.principal.allows(index, arguments.as_ref().unwrap_or(&Json::EMPTY_OBJECT)) {
                return Err(Failure::Denied(unknown(listing, name)));
            }
        }
        let group = self.table.groups.get(&entry.server).cloned();
        Ok(group.map(|group| Route {
            group,
            entry: Some(index),
            name: entry.original_json.clone(),
            arguments,
        }))
    }
}

impl Gateway {
    pub(super) async fn call(
        self: &Arc<Self>,
        caller: &mut Caller,
        request: &mut Request,
        record: &mut telemetry::Call,
    ) -> Result<Object, Failure> {
        // The caller was admitted before the body came, which may have been long ago.
        if !self.current.is(&caller.table) {
            caller.refresh(&self.current)?;
        }
        arguments::refuse_lookalikes(&request.params)?;
        let (listing, reference, key) = target(request)?;
        let name =
            reference.as_ref().unwrap_or(&request.params).get(key).cloned().unwrap_or(Json::NULL);
        let name = name
            .as_str()
            .ok_or_else(|| RpcError::invalid_params(format!("`{key}` must be text")))?;
        record.asked_for(&name);
        request.params.get("arguments").inspect(|given| record.arguments(given.as_bytes()));
        let mut has_waited = false;
        let (route, pass) = loop {
            let Some(route) = caller.route(listing, &name, request, record)? else {
                if std::mem::replace(&mut has_waited, true) {
                    return Err(caller.explain_miss(listing, &name, record));
                }
                Box::pin(self.await_name(caller, listing, &name)).await?;
                continue;
            };
            if let Some(entry) = route.entry.map(|index| &caller.table.entries[index])
                && entry.declared.is_some()
            {
                self.count(caller)?;
                return call_declared(caller, entry, route.arguments, record.outgoing()).await;
            }
            if route.group.is_from_lock(caller.user()) {
                Box::pin(self.await_review(caller, &route.group.name)).await?;
                continue;
            }
            let upstream =
                route.group.upstream(caller.user()).ok_or_else(|| unknown(listing, &name))?;
            match upstream.enter() {
                Some(pass) => break (route, pass),
                None if self.closing.is_cancelled() => {
                    return Err(CallError::gateway("the gateway is shutting down").into());
                }
                // It has been replaced since this table was loaded.
                None => caller.refresh(&self.current)?,
            }
        };
        if request.method != Method::Complete && !self.is_first_answer(request) {
            self.count(caller)?;
        }
        match reference {
            Some(reference) => request.params.set("ref", reference.with(key, route.name)),
            None => request.params.set(key, route.name),
        }
        if let Some(index) = route.entry.filter(|_| request.method != Method::Complete) {
            let mirrors = &caller.table.entries[index].mirrors;
            mirrors.write(route.arguments.as_ref(), request.mirrored.get_or_insert_default());
            match route.arguments {
                Some(arguments) => request.params.set("arguments", arguments),
                None => drop(request.params.remove("arguments")),
            }
        }
        request.params.remove("task");
        if let Some(Trace { traceparent, tracestate }) = record.outgoing() {
            request.meta.set("traceparent", traceparent.as_str());
            tracestate.inspect(|state| request.meta.set("tracestate", state.as_str()));
        }
        let (method, group) = (request.method.clone(), &route.group);
        let limit = group.server.as_ref().and_then(|server| server.timeout);
        let limit = limit.unwrap_or(caller.table.desired.settings.limits.call_timeout);
        // Pinned where it is made: it is large, and would be copied into the timeout.
        let conversing = pin!(self.converse(caller, group, route.entry, pass, request));
        let outcome = timeout(limit, conversing).await;
        match outcome.map_err(|_| timed_out(&format!("server `{}`", group.name), limit))? {
            Err(Failure::Rpc(error)) => upstream_error(error, &method, &name),
            outcome => outcome,
        }
    }

    /// The answer to a question belongs to a call that has been counted. Sent again, it is a new
    /// call, and so is a legacy client's, whose `requestState` nobody checks.
    fn is_first_answer(&self, request: &Request) -> bool {
        let state =
            request.params.text("requestState").filter(|_| request.peer.revision.is_modern());
        state.is_some_and(|state| {
            let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(state);
            self.answered.take(digest, NonZeroU32::MIN, ROUND_LIFE).is_ok()
        })
    }

    fn count(&self, caller: &Caller) -> Result<(), RpcError> {
        let Some(rate) = caller.principal.rate_limit else { return Ok(()) };
        self.rates
            .take(caller.principal.user.clone(), rate.calls, rate.per)
            .map_err(RpcError::rate_limited)
    }
}

async fn call_declared(
    caller: &Caller,
    entry: &Entry,
    arguments: Option<Json>,
    trace: Option<Trace>,
) -> Result<Object, Failure> {
    let Some(tool) = &entry.declared else {
        return Err(unknown(entry.listing, &entry.name).into());
    };
    let max_size = caller.table.desired.settings.limits.message_size;
    let context = CallContext { user: caller.user(), trace, max_size };
    let arguments = arguments.unwrap_or(Json::EMPTY_OBJECT);
    let called = timeout(tool.timeout(), pin!(tool.call(&arguments, context))).await;
    Ok(called.map_err(|_| timed_out("the backend", tool.timeout()))??)
}

fn timed_out(who: &str, limit: Duration) -> CallError {
    let limit = humantime::format_duration(limit);
    CallError::sent(format!(
        "{who} timed out after {limit}; raise its `timeout` or limits.call_timeout"
    ))
}

/// An upstream's error, less what only made sense between it and the gateway.
fn upstream_error(mut error: RpcError, method: &Method, name: &str) -> Result<Object, Failure> {
    let names_uri = |data: &Json| data.object().is_ok_and(|data| data.has("uri"));
    match (error.code, method) {
        (code::METHOD_NOT_FOUND, Method::Complete) => {
            return Ok(Object::new().with("completion", Json::literal(r#"{"values":[]}"#)));
        }
        (code::METHOD_NOT_FOUND, Method::ReadResource) => error = unknown(Listing::Resources, name),
        (code::INVALID_PARAMS, Method::ReadResource)
            if error.data.as_ref().is_some_and(names_uri) =>
        {
            error.code = code::RESOURCE_NOT_FOUND;
        }
        (code::RESOURCE_NOT_FOUND, Method::ReadResource) if error.data.is_none() => {
            error.data = Some(Object::new().with("uri", name).into());
        }
        (code::HEADER_MISMATCH | code::UNSUPPORTED_VERSION | code::UNAUTHORIZED, _) => {
            error.code = code::INTERNAL
        }
        _ => {}
    }
    Err(error.into())
}
