//! One server, with one set of launch settings, from its start to its last call.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::catalog::{Catalog, Catalogs, PendingCatalog};
use super::context::UpstreamContext;
use super::health::Health;
use super::instance::{
    Audience, InstancePool, Owner, Purpose, ServerShared, Subscription, UpstreamTask,
};
use super::session::{Subscriber, TwinUse};
use super::transport::{Creator, UpstreamReply, UpstreamRequest};
use crate::config::{Accounts, Launch};
use crate::launch::Job;
use crate::outbound::CallSlot;
use crate::protocol::{Abilities, CallError, Peer, tasks};
use crate::secret::Hider;

pub struct Upstream {
    instances: InstancePool,
    /// Counts the [`CallPermit`]s.
    calls: TaskTracker,
}

/// The right to make a call. A drain waits until it is dropped.
pub struct CallPermit {
    pub upstream: Arc<Upstream>,
    /// The call's share of the connections to an HTTP server, or why it has none.
    pub slot: Option<Result<CallSlot, CallError>>,
    _counted: TaskTrackerToken,
}

impl Upstream {
    /// It connects once it is woken or called, but launches nothing until it is released.
    ///
    /// `user` is the one whose own credential is in `job`, if any. `inherited` is the catalog of
    /// the upstream that this one replaces.
    pub fn new(
        job: Job,
        user: Option<Arc<str>>,
        audience: Audience,
        inherited: Option<Arc<Catalog>>,
        context: &Arc<UpstreamContext>,
    ) -> Arc<Self> {
        let instances =
            InstancePool::new(ServerShared::new(job, user, audience, inherited, context));
        Arc::new(Self { instances, calls: TaskTracker::new() })
    }

    fn shared(&self) -> &ServerShared {
        &self.instances.shared
    }

    pub fn job(&self) -> &Job {
        &self.shared().job
    }

    /// Call it before anybody new is routed to the server.
    pub fn set_audience(&self, audience: Audience) {
        self.instances.set_audience(audience);
    }

    pub fn launch(&self) -> &Launch {
        &self.shared().job.launch
    }

    pub fn hider(&self) -> &Hider {
        &self.shared().hider
    }

    /// Starts the server, if it is asleep, without waiting for a call.
    pub fn wake(&self) {
        self.instances.primary().wake();
    }

    /// Allows its process or container to start.
    pub fn release(&self) {
        self.shared().released.cancel();
    }

    pub fn is_released(&self) -> bool {
        self.shared().released.is_cancelled()
    }

    pub fn catalogs(&self) -> Catalogs {
        self.shared().catalogs.catalogs()
    }

    /// The catalog that a user who has `seen_version` could wait for. A server with no catalog at
    /// all is woken to fetch one.
    pub fn pending_catalog(
        &self,
        user: Option<&str>,
        seen_version: u64,
        asked_at: Instant,
    ) -> Option<PendingCatalog> {
        let catalogs = &self.shared().catalogs;
        if !catalogs.has_shared_catalog() {
            self.wake();
        }
        catalogs.pending(user.unwrap_or_default(), seen_version, asked_at)
    }

    pub fn health(&self) -> Health {
        Health::of(&self.instances.primary())
    }

    /// The last lines that it wrote.
    pub fn stderr(&self) -> Vec<String> {
        self.shared().stderr.lock().iter().cloned().collect()
    }

    /// `None` once it is closed, which means that the caller's table is out of date.
    pub fn try_permit(self: &Arc<Self>) -> Option<CallPermit> {
        // Counted before the check, so that a drain cannot miss a call that gets through.
        let permit =
            CallPermit { upstream: self.clone(), slot: None, _counted: self.calls.token() };
        if self.calls.is_closed() { None } else { Some(permit) }
    }

    /// Gives out no more permits. Returns `false` if it was closed already.
    pub fn close(&self) -> bool {
        self.shared().catalogs.stop_saving();
        self.calls.close()
    }

    /// Lets the calls in flight finish, for at most `timeout`, and then stops every instance.
    pub async fn drain(&self, timeout: Duration) {
        self.calls.close();
        tracing::debug!(server = self.shared().name(), calls = self.calls.len(), "draining");
        tokio::time::timeout(timeout, self.calls.wait()).await.ok();
        self.instances.stop().await;
    }

    /// Stops the instance that the owner's session had to itself, if there is one.
    pub fn end_session(&self, owner: &Owner) {
        self.instances.end_session(owner);
    }

    /// Stops the instances of the accounts that are no longer in use, and forgets their catalogs.
    pub fn retain_accounts(&self, accounts: &Accounts) {
        self.instances.retain_accounts(accounts);
        self.shared().catalogs.retain_accounts(accounts);
    }

    /// Has the updates of the resource `uri` queued for `subscriber`.
    pub async fn subscribe(
        &self,
        owner: &Owner,
        peer: &Peer,
        purpose: Purpose,
        uri: &Arc<str>,
        subscriber: &Subscriber,
    ) -> Result<Subscription, CallError> {
        match self.instances.lease(owner, Some(peer), purpose).await {
            Ok(leases) => Ok(Subscription::new(leases, uri, subscriber.clone())),
            Err(error) => Err(self.shared().for_caller(error)),
        }
    }

    /// A task that the owner's call of `tool` has created. `peer` is who asks about it.
    pub async fn task(
        &self,
        owner: &Owner,
        tool: &str,
        identity: &tasks::TaskIdentity,
        peer: Arc<Peer>,
        purpose: Purpose,
    ) -> Result<UpstreamTask, CallError> {
        // With the peer, a legacy one might get a legacy session, which has no such tasks.
        match self.instances.lease(owner, None, purpose).await {
            Ok(leases) => {
                Ok(UpstreamTask::new(leases, identity.clone(), creator(owner, tool), peer))
            }
            Err(error) => Err(self.shared().for_caller(error)),
        }
    }
}

fn creator(owner: &Owner, tool: &str) -> Creator {
    Creator::new((&owner.user, owner.account, tool))
}

impl CallPermit {
    /// Sends a request to the owner's instance. An error names the server, and holds no secret.
    pub async fn call(&self, owner: &Owner, request: &UpstreamRequest) -> UpstreamReply {
        if let Some(Err(refusal)) = &self.slot {
            return Err(refusal.clone());
        }
        let shared = self.upstream.shared();
        if let Some(arguments) = request.params.get("arguments") {
            shared.secret_arguments.remember(arguments);
        }
        self.send(owner, request).await.map_err(|error| shared.for_caller(error))
    }

    /// A request that a closed connection has certainly not run is tried once more on the next.
    async fn send(&self, owner: &Owner, request: &UpstreamRequest) -> UpstreamReply {
        let mut may_retry = true;
        let mut peer = request.peer.as_deref();
        loop {
            let leases = self.upstream.instances.lease(owner, peer, Purpose::Call).await?;
            let mut connection = leases.serving.connection().await?;
            if self.upstream.shared().has_app.load(Relaxed)
                && peer.is_some_and(|peer| !peer.abilities.has(Abilities::APPS))
                && let Some(twin) = Box::pin(connection.twin(TwinUse::Call)).await
            {
                connection = twin;
            }
            match connection.call(request).await {
                Ok(Ok(task)) if tasks::is_task(&task) => {
                    let tool = request.params.text("name").unwrap_or_default();
                    connection.channel.state.tasks.note_creation(&task, creator(owner, &tool));
                    return Ok(Ok(connection.channel.conceal_task(task)));
                }
                // A legacy client's session cannot have the extension, so the call goes without it.
                Ok(Err(error))
                    if tasks::is_missing_extension(&error) && leases.has_modern_alternative() =>
                {
                    peer = None;
                }
                Ok(outcome) => return Ok(connection.channel.conceal(outcome)),
                Err(error) if may_retry && !error.sent && connection.is_closed() => {
                    may_retry = false;
                }
                Err(error) => return Err(error),
            }
        }
    }
}
