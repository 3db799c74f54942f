//! Stage `mark`: puts the labels of what is called on the caller's key or grant.
//!
//! It comes before `invoke`, because progress, questions and errors reach the caller too.

use crate::capacity::LARGE_WORK;
use crate::dispatch::call::Call;
use crate::protocol::{CallError, Method};

pub async fn mark(call: &Call<'_>) -> Result<(), CallError> {
    let caller = &*call.caller;
    if !caller.table.desired.has_labels() {
        return Ok(());
    }
    if call.is_conditional() {
        call.request.peer.memory.before_work(LARGE_WORK).await;
    }
    let name = call.route.upstream_name.as_str().unwrap_or_default();
    let target = call.route.target(&name);
    let arguments = match call.request.method {
        Method::Complete => None,
        _ => Some(call.arguments_or_empty()),
    };
    let labels = caller.table.labels_of(&caller.principal, target, arguments);
    if labels.is_empty() {
        return Ok(());
    }
    Box::pin(call.gateway.mark(caller, target, labels)).await
}
