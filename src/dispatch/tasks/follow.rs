//! The `notifications/tasks` of a client's `subscriptions/listen`.
//!
//! Each is what a `tasks/get` of that client's gives, so it passes the same checks. The gateway
//! polls, since a server need not announce anything, and looks at once when it does.

use std::convert::Infallible;
use std::future::pending;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::id::TaskId;
use super::keeper::HeldTask;
use super::request::{find_task, serve_task_request};
use crate::capacity::{Charge, REQUEST_COST, offloadable};
use crate::dispatch::caller::Caller;
use crate::dispatch::failure::Failure;
use crate::dispatch::gateway::Gateway;
use crate::dispatch::request::CallerRequest;
use crate::protocol::tasks::{self, MIN_POLL_INTERVAL};
use crate::protocol::{Abilities, Json, Method, Object, Peer, RpcError, code};
use crate::telemetry::{CallRecorder, RequestArrival};

const MAX_FOLLOWED_TASKS: usize = 256;
/// After a poll that has failed.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// The tasks that one stream follows. Each future ends with the next state that is news.
#[derive(Default)]
pub struct Followers<'a>(FuturesUnordered<BoxFuture<'a, (Follower<'a>, Object)>>);

struct Follower<'a> {
    gateway: &'a Gateway,
    caller: Caller,
    peer: &'a Arc<Peer>,
    /// The id as the client wrote it.
    text: Json,
    id: Arc<TaskId>,
    /// Until the next poll. `None` before the first.
    interval: Option<Duration>,
    hasher: RandomState,
    /// The hash of the last state that was sent.
    sent: Option<u64>,
    /// Notified when the server announces a change.
    changed: Arc<Notify>,
    _listening: Option<AbortOnDropHandle<()>>,
    _charge: Charge,
}

impl<'a> Followers<'a> {
    /// Follows those of `ids` that are the caller's to read, and returns them.
    pub async fn add(
        &mut self,
        gateway: &'a Gateway,
        caller: &mut Caller,
        peer: &'a Arc<Peer>,
        ids: impl Iterator<Item = Json>,
    ) -> Result<Json, RpcError> {
        let ids: Vec<_> = ids.take(MAX_FOLLOWED_TASKS + 1).collect();
        if !ids.is_empty() && !peer.abilities.has(Abilities::TASKS) {
            return Err(tasks::missing_extension());
        }
        if ids.len() > MAX_FOLLOWED_TASKS {
            let message = format!("One stream can follow up to {MAX_FOLLOWED_TASKS} tasks");
            return Err(RpcError::invalid_params(message));
        }
        let mut followed = Vec::new();
        for text in ids {
            if followed.contains(&text) {
                continue;
            }
            let found = find_task(gateway, caller, &text, peer, &mut unrecorded(gateway)).await;
            let (id, held) = match found {
                Ok((id, route)) => {
                    let held = HeldTask::new(gateway, caller, &route.group, &id).await;
                    (id, held)
                }
                // Its server is out of reach, which the polls may outlast.
                Err(Failure::Call(_) | Failure::NotConnected(_)) => {
                    let Some(id) = TaskId::from_text(&text, &gateway.signer, caller) else {
                        continue;
                    };
                    (Arc::new(id), None)
                }
                Err(Failure::Rpc(_) | Failure::Denied(_) | Failure::ArgumentsDenied) => continue,
            };
            let changed = Arc::new(Notify::new());
            let follower = Follower {
                gateway,
                caller: caller.clone(),
                peer,
                text: text.clone(),
                id,
                interval: None,
                hasher: RandomState::new(),
                sent: None,
                // For the polls, and for the request to the server.
                _charge: peer.memory.charge(2 * REQUEST_COST)?,
                _listening: held.map(|held| listen(held, changed.clone())),
                changed,
            };
            self.0.push(follower.next_news().boxed());
            followed.push(text);
        }
        Ok(Json::array(followed))
    }

    /// `tag` is applied to the parameters of each notification.
    pub async fn notify(&mut self, peer: &Peer, tag: impl Fn(Object) -> Object) -> Infallible {
        while let Some((follower, state)) = self.0.next().await {
            if !state.is_empty() {
                if tasks::end(&state).is_none() {
                    self.0.push(follower.next_news().boxed());
                }
                peer.notify(Method::TaskChanged, tag(state));
            }
            // The next waits until the transport has taken this one.
            yield_now().await;
        }
        pending().await
    }
}

impl Follower<'_> {
    /// The state is empty if the caller has lost their right to the task.
    async fn next_news(mut self) -> (Self, Object) {
        loop {
            if let Some(interval) = self.interval {
                sleep(MIN_POLL_INTERVAL).await;
                let rest = interval.saturating_sub(MIN_POLL_INTERVAL);
                timeout(rest, self.changed.notified()).await.ok();
            }
            self.interval = Some(RETRY_INTERVAL);
            let mut state = match self.get().await {
                Ok(state) => state,
                Err(Failure::Denied(_)) => return (self, Object::new()),
                Err(Failure::Rpc(error)) if error.code == code::INVALID_PARAMS => self.lost(&error),
                Err(_) => continue,
            };
            self.interval = Some(tasks::poll_interval(&state, self.id.age()));
            state.remove("resultType");
            let hash = Some(self.hasher.hash_one(state.to_json()));
            if std::mem::replace(&mut self.sent, hash) != hash {
                return (self, state);
            }
        }
    }

    async fn get(&mut self) -> Result<Object, Failure> {
        let params = Object::new().with("taskId", self.text.clone());
        let mut request = CallerRequest {
            peer: self.peer.clone(),
            wants_whole_result: false,
            ..CallerRequest::new(Method::GetTask, params)
        };
        let mut recorder = unrecorded(self.gateway);
        serve_task_request(self.gateway, &mut self.caller, &mut request, &mut recorder).await
    }

    /// A client that only listens would otherwise wait for ever.
    fn lost(&self, error: &RpcError) -> Object {
        Object::new()
            .with("taskId", self.text.clone())
            .with("status", "failed")
            .with("createdAt", Json::of(&self.id.created))
            .with("lastUpdatedAt", Json::of(&Timestamp::now()))
            .with("ttlMs", Json::NULL)
            .with("error", error.to_object())
    }
}

fn listen(held: HeldTask, changed: Arc<Notify>) -> AbortOnDropHandle<()> {
    let listening = async move { held.task.listen(&changed).await };
    AbortOnDropHandle::new(tokio::spawn(offloadable(listening)))
}

/// The stream has one entry in the log, and its polls have none.
fn unrecorded(gateway: &Gateway) -> CallRecorder {
    let mut recorder = gateway.telemetry.start_recording(RequestArrival::default());
    recorder.leave_unrecorded();
    recorder
}
