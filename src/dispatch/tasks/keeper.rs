//! Keeping the instance of a live task running, and finding out its outcome if no client asks.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{timeout, timeout_at};

use super::id::TaskId;
use super::live::{LiveTask, Step};
use crate::capacity::{Capacity, Holder, REQUEST_COST, offloadable};
use crate::dispatch::call::Call;
use crate::dispatch::caller::Caller;
use crate::dispatch::gateway::Gateway;
use crate::outbound::CallSlot;
use crate::protocol::{Abilities, CallError, Object, Peer, Revision, code};
use crate::table::Group;
use crate::upstream::{Purpose, UpstreamReply, UpstreamTask};

const LOOK_TIMEOUT: Duration = Duration::from_secs(30);

/// A task as the gateway holds it between its client's requests. That delays no reload.
pub struct HeldTask {
    pub task: UpstreamTask,
    /// `None` on stdio, where a request needs no connection.
    connections: Option<(Capacity, Holder, Arc<str>)>,
}

/// The right to be a task's one keeper.
struct Claim(Arc<LiveTask>);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.release_keeper();
    }
}

impl HeldTask {
    /// `None` if its instance cannot be had now.
    pub async fn new(
        gateway: &Gateway,
        caller: &Caller,
        group: &Group,
        id: &TaskId,
    ) -> Option<Self> {
        let (upstream, holder) = (group.upstream(caller.user())?, caller.principal.holder());
        let peer = Peer::new(Revision::MODERN, Abilities::NONE, caller.session);
        let peer = Arc::new(peer.charged_to(gateway.capacity.memory.share(holder.clone())));
        let owner = id.owner(caller);
        let task = upstream.task(&owner, &id.tool, &id.own, peer, Purpose::Subscription);
        let connections = (gateway.capacity.clone(), holder, group.name.clone());
        let connections = (!upstream.launch().speaks_stdio()).then_some(connections);
        Some(Self { task: task.await.ok()?, connections })
    }

    /// Its user's share of the connections, for one request.
    async fn take_slot(&self) -> Result<Option<CallSlot>, CallError> {
        let Some((capacity, holder, server)) = &self.connections else { return Ok(None) };
        Ok(Some(CallSlot::take(capacity, holder.clone(), server).await?))
    }

    async fn get(&self) -> UpstreamReply {
        let _slot = self.take_slot().await?;
        self.task.get().await
    }
}

/// Notes the state of a task that the caller is about to be given, and sees that it has a keeper.
pub async fn note_state(call: &Call<'_>, id: &Arc<TaskId>, state: &Object) {
    let Call { gateway, caller, route, .. } = call;
    let live = gateway.live_tasks.get_or_add(&gateway.telemetry, caller, id);
    live.note_given(state);
    if !live.claim_keeper() {
        return;
    }
    let claim = Claim(live);
    let Ok(charge) = call.request.peer.memory.charge(REQUEST_COST) else { return };
    let Some(held) = HeldTask::new(gateway, caller, &route.group, id).await else { return };
    let keeping = async move {
        let _charge = charge;
        tokio::select! {
            biased;
            // A server that takes its place may still have the task, so this is no outcome.
            () = held.task.until_lost() => {}
            () = keep(&claim, &held) => {}
        }
    };
    tokio::spawn(offloadable(gateway.closing.clone().run_until_cancelled_owned(keeping)));
}

async fn keep(Claim(live): &Claim, held: &HeldTask) {
    loop {
        match live.next_step() {
            Step::SleepUntil(time) => {
                timeout_at(time, live.changed.notified()).await.ok();
            }
            Step::Look => match timeout(LOOK_TIMEOUT, Box::pin(held.get())).await {
                Ok(Ok(Ok(state))) => live.note_seen(&state),
                Ok(Ok(Err(error))) if error.code == code::INVALID_PARAMS => live.note_loss(),
                _ => live.note_unseen(),
            },
            Step::Stop => return,
        }
    }
}
