//! Polling a task for a client that lacks the extension, to which it then is a plain call.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::dispatch::questions::answers::{ask_all, input_requests};
use crate::protocol::tasks::{self, TaskEnd, TaskIdentity};
use crate::protocol::{
    Abilities, CallError, ErrorKind, Json, Method, Object, Outcome, Peer, StatusProgress, clip,
    code,
};
use crate::upstream::{
    CallPermit, Owner, Purpose, Upstream, UpstreamReply, UpstreamRequest, UpstreamTask,
};
use crate::util::Backoff;

/// How long a server may be out of reach before its task is given up.
const MAX_OUTAGE: Duration = Duration::from_secs(30);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// For the keys of all the questions of one task.
const MAX_KEY_BYTES: usize = 64 << 10;

/// Cancels the task when it is dropped before the end.
struct Awaited<'a> {
    task: UpstreamTask,
    has_ended: bool,
    upstream: &'a Upstream,
    server: &'a str,
    peer: &'a Peer,
    /// The keys of the questions that have been asked. A server may show one again after its answer.
    asked: HashSet<String>,
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            self.task.cancel_in_background();
        }
    }
}

/// Whether the same request might get through a little later.
fn may_pass(error: &CallError) -> bool {
    let is_refusal = matches!(error.status, Some(400..500)) && error.status != Some(429);
    !is_refusal && !matches!(error.kind, ErrorKind::BadBody | ErrorKind::NeedsOwnLogin)
}

/// Sends the request. The reply is a task only if the caller can take one.
pub async fn call_and_wait(
    permit: &CallPermit,
    owner: &Owner,
    request: &UpstreamRequest,
) -> UpstreamReply {
    match (permit.call(owner, request).await?, &request.peer) {
        (Ok(task), Some(peer)) if tasks::is_task(&task) => {
            if peer.abilities.has(Abilities::TASKS) && request.method == Method::CallTool {
                return Ok(Ok(task));
            }
            Box::pin(wait(&permit.upstream, owner, request, peer, task)).await
        }
        (outcome, _) => Ok(outcome),
    }
}

async fn wait(
    upstream: &Upstream,
    owner: &Owner,
    request: &UpstreamRequest,
    peer: &Arc<Peer>,
    created: Object,
) -> UpstreamReply {
    let server = &*upstream.job().server;
    let Some(identity) = TaskIdentity::of(&created) else {
        return Err(CallError::sent(format!("server `{server}`: its task has no `taskId`")));
    };
    let tool = request.params.text("name").unwrap_or_default();
    let task = upstream.task(owner, &tool, &identity, peer.clone(), Purpose::Call).await;
    let task = task.map_err(|error| CallError { sent: true, ..error })?;
    let mut awaited =
        Awaited { task, has_ended: false, upstream, server, peer, asked: HashSet::new() };
    awaited.poll_to_end(created).await
}

impl Awaited<'_> {
    async fn poll_to_end(&mut self, mut state: Object) -> UpstreamReply {
        let (began, mut progress) = (Instant::now(), StatusProgress::default());
        // Much work is over at once, and an answer often ends a task.
        let mut looks_soon = true;
        loop {
            if let Some(end) = tasks::end(&state) {
                self.has_ended = true;
                return self.outcome(end, &state);
            }
            let message = state.get("statusMessage").cloned();
            progress.report(self.peer, message.map(|text| self.upstream.hider().hide_json(text)));
            looks_soon |= self.answer_questions(&state).await?;
            if std::mem::take(&mut looks_soon) {
                sleep(tasks::MIN_POLL_INTERVAL).await;
            } else {
                sleep(tasks::poll_interval(&state, began.elapsed())).await;
            }
            state = match self.get().await? {
                Ok(state) => state,
                Err(error) if error.code == code::INVALID_PARAMS => {
                    self.has_ended = true;
                    return Err(self.error("it no longer has the task", &error.message));
                }
                Err(error) => return Ok(Err(error)),
            };
        }
    }

    fn outcome(&self, end: TaskEnd, state: &Object) -> UpstreamReply {
        match end {
            TaskEnd::Completed(result) => Ok(Ok(result)),
            TaskEnd::Failed(error) => Ok(Err(error)),
            TaskEnd::Cancelled => {
                let why = state.text("statusMessage").unwrap_or("no reason given".into());
                Err(self.error("it has cancelled the task", &why))
            }
        }
    }

    /// Unlike a call, this can be repeated.
    async fn get(&self) -> Result<Outcome, CallError> {
        let deadline = Instant::now() + MAX_OUTAGE;
        let mut backoff = Backoff::new(tasks::MIN_POLL_INTERVAL, MAX_RETRY_DELAY);
        loop {
            match self.task.get().await {
                Err(error) if !may_pass(&error) || Instant::now() >= deadline => {
                    return Err(CallError { sent: true, ..error });
                }
                Err(_) => sleep(backoff.next_delay()).await,
                Ok(outcome) => return Ok(outcome),
            }
        }
    }

    /// Returns whether there were new ones.
    async fn answer_questions(&mut self, state: &Object) -> Result<bool, CallError> {
        let mut requests = input_requests(state)?;
        requests.retain(|key| !self.asked.contains(key));
        if requests.is_empty() {
            return Ok(false);
        }
        self.asked.extend(requests.iter().map(|(key, _)| key.to_owned()));
        if self.asked.iter().map(String::len).sum::<usize>() > MAX_KEY_BYTES {
            return Err(self.error("its task was given up", "it asks too many questions"));
        }
        let responses = Json::from(ask_all(self.peer, &requests, self.upstream).await?);
        let responses = responses.held_by(&self.peer.memory).map_err(CallError::answer_dropped)?;
        match self.task.update(responses).await? {
            // A task that has ended meanwhile may refuse them, and still has its outcome.
            Err(error) if !self.is_over().await => {
                Err(self.error("it refused the answers to its task", &error.message))
            }
            _ => Ok(true),
        }
    }

    async fn is_over(&self) -> bool {
        matches!(self.task.get().await, Ok(Ok(state)) if tasks::end(&state).is_some())
    }

    fn error(&self, what: &str, why: &str) -> CallError {
        CallError::sent(format!("server `{}`: {what}: {}", self.server, clip(why)))
    }
}
