//! Stage `admit`: makes sure that the server takes calls, and keeps it running for this one.
//!
//! A call that goes out over HTTP also gets its share of the connections here.

use std::sync::Arc;

use super::resolve::not_listed_yet;
use crate::backend::DeclaredTool;
use crate::dispatch::call::{Call, debug_call};
use crate::dispatch::failure::Failure;
use crate::outbound::CallSlot;
use crate::protocol::CallError;
use crate::upstream::CallPermit;

/// What will answer the call.
pub enum Destination {
    Backend(Arc<DeclaredTool>, CallSlot),
    /// A reload or a shutdown lets the server run until the permit is dropped.
    Upstream(CallPermit),
}

/// `None` if the caller has moved on to a newer table, and the call must be resolved again.
pub async fn admit(call: &mut Call<'_>) -> Result<Option<Destination>, Failure> {
    if let Some(tool) = call.entry().and_then(|entry| entry.declared.clone()) {
        return Ok(Some(Destination::Backend(tool, take_slot(call).await?)));
    }
    let group = &call.route.group;
    if group.is_from_lock(call.caller.user()) {
        Box::pin(wait_for_real_catalog(call)).await?;
        return Ok(None);
    }
    let upstream = group.upstream(call.caller.user()).ok_or_else(|| call.asked_for.unknown())?;
    let slot = if upstream.launch().speaks_stdio() { None } else { Some(take_slot(call).await) };
    // The answer to a pending call needs no slot, since that call has one. Only `invoke` can tell
    // whether this is such an answer, so the permit carries the refusal there.
    if let Some(Err(refusal)) = &slot
        && !call.request.params.has("requestState")
    {
        return Err(refusal.clone().into());
    }
    if let Some(mut permit) = upstream.try_permit() {
        permit.slot = slot;
        return Ok(Some(Destination::Upstream(permit)));
    }
    if call.gateway.closing.is_cancelled() {
        return Err(CallError::gateway("the gateway is shutting down").into());
    }
    debug_call!(call, "the server was replaced; resolving the call again");
    call.caller.refresh(&call.gateway.table)?;
    Ok(None)
}

async fn take_slot(call: &Call<'_>) -> Result<CallSlot, CallError> {
    let caller = call.caller.principal.holder();
    Ok(CallSlot::take(&call.gateway.capacity, caller, &call.route.group.name).await?)
}

/// Until a locked server has listed its tools, nobody knows whether this one has changed since it
/// was reviewed.
async fn wait_for_real_catalog(call: &mut Call<'_>) -> Result<(), Failure> {
    let server = &call.route.group.name;
    call.gateway.wait_for_server(call.caller, server).await?;
    let user = call.caller.user();
    match call.caller.table.groups.get(server) {
        Some(group) if group.is_from_lock(user) => Err(not_listed_yet(call.caller, group)),
        _ => Ok(()),
    }
}
