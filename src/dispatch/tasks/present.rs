//! A task as its client gets it. Its outcome passes `shape` as that of a plain call would.

use crate::dispatch::call::Call;
use crate::dispatch::failure::Failure;
use crate::dispatch::server_errors::translate_error;
use crate::dispatch::stages::shape::shape;
use crate::protocol::tasks::{self, TaskEnd};
use crate::protocol::{Json, Method, Object, Revision, translate};

/// `id` is the one that the client knows.
pub async fn present(call: &Call<'_>, id: Json, task: &Object) -> Result<Object, Failure> {
    let mut rest = tasks::without_related_task(task.clone());
    rest.retain(|key| !["result", "error", "requestState"].contains(&key));
    let mut shown = match call.caller.hider(&call.route.group, call.entry()) {
        Some(hider) => hider.hide_message(rest),
        None => rest,
    };
    shown.set("taskId", id);
    let outcome = match tasks::end(task) {
        Some(TaskEnd::Completed(result)) => Ok(result),
        Some(TaskEnd::Failed(error)) => translate_error(call, error).map_err(Failure::Rpc),
        Some(TaskEnd::Cancelled) | None => return Ok(shown),
    };
    let outcome = match shape(call, outcome).await {
        Ok(result) => Ok(result),
        Err(Failure::Call(error)) => Ok(error.to_tool_result()),
        Err(Failure::Rpc(error)) => {
            translate::outcome(Err(error), &Method::CallTool, Revision::MODERN)
        }
        Err(other) => return Err(other),
    };
    Ok(match outcome {
        Ok(result) => shown.with("result", result),
        Err(error) => shown.with("status", "failed").with("error", error.to_object()),
    })
}
