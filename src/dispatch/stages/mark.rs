//! Stage `mark`: puts the labels of what is called on the caller's key or grant.
//!
//! It comes before `invoke`, because progress, questions and errors reach the caller too.

use crate::capacity::LARGE_WORK;
use crate::dispatch::call::Call;
use crate::dispatch::caller::Caller;
use crate::policy::LabelSet;
use crate::protocol::{CallError, Method};
use crate::table::Target;

/// Returns the labels.
pub async fn mark(call: &Call<'_>) -> Result<LabelSet, CallError> {
    if !call.caller.table.desired.has_labels() {
        return Ok(LabelSet::default());
    }
    if call.is_conditional() {
        call.request.peer.memory.before_work(LARGE_WORK).await;
    }
    let name = call.route.upstream_name.as_str().unwrap_or_default();
    let target = call.route.target(&name);
    let labels = labels_of(call, call.caller, target);
    if !labels.is_empty() {
        Box::pin(call.gateway.mark(call.caller, target, labels)).await?;
    }
    Ok(labels)
}

/// After `invoke`, since a person may have cleared the marks meanwhile, or a reload added a label.
pub async fn mark_again(call: &Call<'_>, mut labels: LabelSet) -> Result<(), CallError> {
    let is_current = call.caller.is_current(&call.gateway.table);
    if is_current && labels.is_empty() {
        return Ok(());
    }
    let name = call.route.upstream_name.as_str().unwrap_or_default();
    if !is_current && call.gateway.table.load().desired.has_labels() {
        call.request.peer.memory.before_work(LARGE_WORK).await;
        labels = labels.iter().chain(live_labels(call, &name).unwrap_or_default().iter()).collect();
    }
    Box::pin(call.gateway.mark(call.caller, call.route.target(&name), labels)).await
}

/// `None` if the caller, or what they called, is not in the newest table.
fn live_labels(call: &Call, name: &str) -> Option<LabelSet> {
    let mut caller = call.caller.clone();
    caller.refresh(&call.gateway.table).ok()?;
    let group = caller.table.groups.get(&call.route.group.name)?;
    let target = match call.entry() {
        Some(entry) => {
            Target::Entry(caller.table.find_again(&caller.principal, group, entry.listing, name)?)
        }
        None => Target::Resource { group, uri: name },
    };
    Some(labels_of(call, &caller, target))
}

fn labels_of(call: &Call, caller: &Caller, target: Target) -> LabelSet {
    let arguments = match call.request.method {
        Method::Complete => None,
        _ => Some(call.arguments_or_empty()),
    };
    caller.table.labels_of(&caller.principal, target, arguments)
}
