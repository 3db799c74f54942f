//! Calling a tool that a server of 2025-11-25 runs only as a task.
//!
//! Those tasks came before the extension, and are not handed to any client: to its caller, this is
//! a plain call. `tasks/result` waits for the end, and the server's questions come while it does.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use tokio::time::{Instant, sleep};

use crate::protocol::{CallError, Json, Method, Object, Peer, StatusProgress, meta, tasks};
use crate::upstream::transport::{Channel, UpstreamReply, UpstreamRequest};

/// Cancels its task when it is dropped before the end.
struct RunningTask<'a> {
    channel: &'a Arc<Channel>,
    /// Stands for the call in the channel's table, so that progress finds its caller after the
    /// request that created the task has been answered.
    progress_id: u64,
    /// `None` until the server has created it, and once it has ended.
    id: Option<String>,
}

impl Drop for RunningTask<'_> {
    fn drop(&mut self) {
        self.channel.state.mux.cancel(self.progress_id);
        if let Some(id) = &self.id {
            let cancel = UpstreamRequest::about_task(Method::CancelTask, id, None);
            self.channel.request_in_background(cancel);
        }
    }
}

/// Whether a server with these capabilities takes `task` in a tool call.
pub fn is_offered(capabilities: &Object) -> bool {
    let for_tools = || capabilities.object("tasks")?.object("requests")?.object("tools");
    for_tools().is_some_and(|tools| tools.has("call"))
}

pub async fn call_as_task(channel: &Arc<Channel>, request: &UpstreamRequest) -> UpstreamReply {
    let (progress_id, _) = channel.state.mux.register(request.peer.clone())?;
    let mut running = RunningTask { channel, progress_id, id: None };
    let watcher = request.peer.as_deref().filter(|peer| peer.progress_token.is_some());
    let mut request = request.clone();
    request.params.set("task", Json::EMPTY_OBJECT);
    if watcher.is_some() {
        request.meta.set(meta::PROGRESS_TOKEN, progress_id);
    }
    let created = channel.request(&request).await?;
    let task = created.as_ref().ok().and_then(|created| created.object("task")).unwrap_or_default();
    let Some(id) = task.text("taskId") else { return Ok(created) };
    running.id = Some(id.to_string());

    let wait = UpstreamRequest::about_task(Method::TaskResult, &id, request.peer.clone());
    let outcome = tokio::select! {
        reply = channel.request(&wait) => reply.map_err(|error| CallError { sent: true, ..error })?,
        never = report_status(channel, &id, task.clone(), watcher) => match never {},
    };
    running.id = None;
    match outcome.map(tasks::without_related_task) {
        // The Python SDK gives this for a task that has failed, and says why only in its status.
        Ok(result) if result.is_empty() => {
            let task = status(channel, &id).await.unwrap_or_default();
            let why = task.text("statusMessage").or(task.text("status")).unwrap_or_default();
            Err(CallError::sent(format!("its task has ended without a result: {why}")))
        }
        outcome => Ok(outcome),
    }
}

async fn report_status(
    channel: &Arc<Channel>,
    id: &str,
    mut task: Object,
    watcher: Option<&Peer>,
) -> Infallible {
    let Some(peer) = watcher else { return pending().await };
    let (began, mut progress) = (Instant::now(), StatusProgress::default());
    loop {
        sleep(tasks::poll_interval(&task, began.elapsed())).await;
        task = status(channel, id).await.unwrap_or(task);
        // A server that has no such message may be counting its own progress.
        if let Some(message) = task.get("statusMessage") {
            progress.report(peer, Some(channel.state.settings.hider.hide_json(message.clone())));
        }
    }
}

async fn status(channel: &Arc<Channel>, id: &str) -> Option<Object> {
    let get = UpstreamRequest::about_task(Method::GetTask, id, None);
    Some(channel.conceal_task(channel.request(&get).await.ok()?.ok()?))
}
