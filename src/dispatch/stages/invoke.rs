//! Stage `invoke`: sends the call to its backend or MCP server, and waits up to its timeout.

use std::pin::pin;

use futures_util::future::{Either, select};
use tokio::time::timeout;

use super::admit::Destination;
use crate::backend::{CallContext, DeclaredTool};
use crate::dispatch::access_watch::AccessWatch;
use crate::dispatch::call::{Call, debug_call};
use crate::dispatch::failure::Failure;
use crate::dispatch::questions::rounds::call_upstream;
use crate::dispatch::server_errors::{
    server_timed_out, server_timeout, timed_out, translate_error,
};
use crate::outbound::BodyLimit;
use crate::protocol::{CallError, Json, Object, RpcError};
use crate::table::Access;
use crate::telemetry::OutgoingTraceContext;

/// A revocation cancels the call, and withholds whatever the caller has not been sent yet.
pub async fn invoke(call: &mut Call<'_>, destination: Destination) -> Result<Object, Failure> {
    let mut watch = AccessWatch::new(call);
    let outcome = {
        // A server that is gone may finish the call.
        let revoked = pin!(watch.until(&call.gateway.table, |access| access == Access::Denied));
        // `select` polls in order, so a revocation beats an answer that is ready too.
        match select(revoked, pin!(send(call, destination))).await {
            Either::Left(_) => None,
            Either::Right((outcome, _)) => Some(outcome),
        }
    };
    if let Some(outcome) = outcome
        && watch.finish_check(&call.gateway.table).await != Access::Denied
    {
        return outcome;
    }
    debug_call!(call, "call cancelled, because its caller has lost access");
    call.request.peer.discard_events();
    Err(Failure::Denied(RpcError::invalid_params("The caller may no longer make this call")))
}

async fn send(call: &mut Call<'_>, destination: Destination) -> Result<Object, Failure> {
    // `admit` may have waited, which brings the task back to an async worker.
    call.request.peer.memory.before_work(call.work_on_arguments()).await;
    // Each future is pinned where it is made: it is large, and would be copied into the timeout.
    match destination {
        Destination::Backend(tool, _slot) => {
            let limit = tool.timeout();
            debug_call!(call, timeout = ?limit, "calling the backend");
            match timeout(limit, pin!(call_backend(call, &tool))).await {
                Ok(result) => Ok(result?),
                Err(_) => Err(timed_out("the backend", limit).into()),
            }
        }
        Destination::Upstream(permit) => {
            let limit = server_timeout(call);
            debug_call!(call, timeout = ?limit, "calling the server");
            rewrite_for_upstream(call);
            let outcome = timeout(limit, pin!(call_upstream(call, permit))).await;
            match outcome {
                Ok(Err(Failure::Rpc(error))) => Ok(translate_error(call, error)?),
                Ok(result) => result,
                Err(_) => Err(server_timed_out(call).into()),
            }
        }
    }
}

async fn call_backend(call: &mut Call<'_>, tool: &DeclaredTool) -> Result<Object, CallError> {
    let context = CallContext {
        caller: call.caller.identity(),
        trace: call.recorder.outgoing_trace_context(),
        limit: BodyLimit::message_size(
            call.caller.table.desired.settings.limits.message_size,
            &call.request.peer.memory,
        ),
        read_only: call.entry().is_some_and(|entry| entry.read_only),
    };
    let no_arguments = Json::EMPTY_OBJECT;
    let answer = tool.call(call.arguments.as_ref().unwrap_or(&no_arguments), context).await?;
    if let Some(size) = answer.size_before_select {
        call.recorder.set_given_size(size);
    }
    Ok(answer.result)
}

/// Puts the upstream's own name, the prepared arguments and the trace context into the request.
fn rewrite_for_upstream(call: &mut Call) {
    let entry = call.entry_with_arguments();
    let request = &mut *call.request;
    let key = call.asked_for.key;
    let name = call.route.upstream_name.clone();
    match call.asked_for.reference.take() {
        Some(reference) => request.params.set("ref", reference.with(key, name)),
        None => request.params.set(key, name),
    }
    if let Some(index) = entry {
        let param_headers = &call.caller.table.entries[index].param_headers;
        param_headers.write(call.arguments.as_ref(), request.param_headers.get_or_insert_default());
        if let Some(arguments) = &call.arguments {
            request.params.set("arguments", arguments.clone());
        } else {
            request.params.remove("arguments");
        }
    }
    // The tasks of 2025-11-25 are not offered to clients: the server's id would reach them unsigned.
    request.params.remove("task");
    if let Some(OutgoingTraceContext { traceparent, tracestate }) =
        call.recorder.outgoing_trace_context()
    {
        request.meta.set("traceparent", traceparent.as_str());
        if let Some(tracestate) = tracestate {
            request.meta.set("tracestate", tracestate.as_str());
        }
    }
}
