//! Giving a new task to a client that has the extension.

use std::sync::Arc;

use super::id::TaskId;
use super::keeper::note_state;
use super::present::present;
use crate::capacity::LARGE_WORK;
use crate::dispatch::call::{Call, debug_call};
use crate::dispatch::failure::Failure;
use crate::protocol::Object;

/// Takes the place of `shape` for a call that the server has answered with `task`.
pub async fn hand_over(
    call: &Call<'_>,
    task: &Object,
    is_approved: bool,
) -> Result<Object, Failure> {
    let index = call.route.entry.ok_or_else(|| call.asked_for.unknown())?;
    if call.is_conditional() {
        call.request.peer.memory.before_work(LARGE_WORK).await;
    }
    let mut id = TaskId::new(call.caller, index, call.arguments_or_empty(), task)?;
    id.is_approved = is_approved;
    id.is_for_page = call.is_for_page();
    let id = Arc::new(id);
    debug_call!(call, task = id.serial, "the server answered with a task");
    note_state(call, &id, task).await;
    present(call, id.to_text(&call.gateway.signer, call.caller)?, task).await
}
