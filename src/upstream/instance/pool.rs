//! All instances of one server, and which of them serves a caller.

use std::sync::Arc;

use tokio_util::task::TaskTracker;

use super::audience::Audience;
use super::handle::{Instance, Owner, Tenancy};
use super::lease::{Lease, Leases};
use super::shared::ServerShared;
use super::supervisor::supervise;
use super::tenants::Tenants;
use crate::config::Isolation;
use crate::protocol::{Abilities, CallError, Peer};

pub struct InstancePool {
    pub shared: Arc<ServerShared>,
    /// The primary, unless a tenant stands in for it.
    unowned: Arc<Instance>,
    /// The tenant of the only user who could call the server when it was started.
    stand_in: Option<Arc<Instance>>,
    tenants: Arc<Tenants>,
    supervisors: TaskTracker,
}

impl InstancePool {
    /// Nothing runs until the primary is woken or a lease is taken.
    pub fn new(shared: ServerShared) -> Self {
        let shared = Arc::new(shared);
        let unowned = Instance::new(shared.clone(), None, Abilities::ALL);
        let supervisors = TaskTracker::new();
        let mut pool =
            Self { shared, unowned, stand_in: None, tenants: Arc::default(), supervisors };
        pool.spawn_supervisor(&pool.unowned, None);
        pool.stand_in = pool.add_stand_in();
        pool
    }

    fn add_stand_in(&self) -> Option<Arc<Instance>> {
        if !self.shared.has_process_per_user {
            return None;
        }
        let user = match &*self.shared.audience.borrow() {
            Audience::One(user) => user.clone(),
            // An open gateway's callers have no name, and need no rule.
            Audience::Nobody => None,
            Audience::Operator | Audience::Many => return None,
        };
        let owner = Owner { user, session: None };
        let instance = self.new_tenant(&owner, Abilities::ALL);
        instance.set_stands_in(true);
        self.tenants.insert(owner, instance.clone());
        self.spawn_supervisor(&instance, None);
        Some(instance)
    }

    pub fn primary(&self) -> &Arc<Instance> {
        self.stand_in.as_ref().filter(|instance| instance.is_primary()).unwrap_or(&self.unowned)
    }

    /// If somebody else can call now, the stand-in goes on for its own user, and a fresh process
    /// fetches the catalog: what the stand-in lists may show what its user has done.
    pub fn set_audience(&self, audience: Audience) {
        let primary = self.primary();
        let owner = primary.tenancy.as_ref().map(|tenancy| &tenancy.owner);
        let former_owner = owner.filter(|owner| !audience.is_only(&owner.user));
        let has_owner_left = audience != Audience::Many;
        // `refresh_catalog` takes the same lock, so it cannot share a catalog in between.
        self.shared.audience.send_modify(|current| {
            *current = audience;
            if let Some(owner) = former_owner {
                primary.set_stands_in(false);
                self.shared.catalogs.unshare(owner.user.as_ref());
            }
        });
        if former_owner.is_some() {
            if has_owner_left && self.tenants.remove_if_unleased(primary) {
                primary.stop.cancel();
            }
            self.unowned.wake();
        }
    }

    /// The supervisor waits until `evicted` has stopped, so that the limit on instances holds.
    fn spawn_supervisor(&self, instance: &Arc<Instance>, evicted: Option<Arc<Instance>>) {
        let instance = instance.clone();
        let tenants = self.tenants.clone();
        self.supervisors.spawn(async move {
            if let Some(evicted) = evicted {
                evicted.stopped.cancelled().await;
            }
            supervise(instance, tenants).await;
        });
    }

    /// Leases the instance that is to serve this caller.
    pub async fn lease(&self, owner: &Owner, peer: Option<&Peer>) -> Result<Leases, CallError> {
        if self.unowned.is_catalog_only() {
            return Ok(Leases { _primary: None, serving: self.lease_tenant(owner, peer)? });
        }
        let primary = Lease::new(&self.unowned);
        if !self.shared.speaks_stdio() && self.needs_own_session(&primary, peer).await? {
            let serving = self.lease_tenant(owner, peer)?;
            return Ok(Leases { _primary: Some(primary), serving });
        }
        Ok(Leases { _primary: None, serving: primary })
    }

    /// Whether a caller of an HTTP server gets a legacy session of their own.
    async fn needs_own_session(
        &self,
        primary: &Lease,
        peer: Option<&Peer>,
    ) -> Result<bool, CallError> {
        let connection = primary.connection().await?;
        if !connection.revision().is_modern() {
            return Ok(self.shared.isolates_callers());
        }
        // The modern revision has no sessions, so there is nothing to isolate.
        let is_pinned = self.shared.job.launch.protocol_version.is_some();
        let is_legacy_caller = peer.is_some_and(|peer| !peer.revision.is_modern());
        Ok(is_legacy_caller && !is_pinned && connection.legacy_offers_more().await)
    }

    fn lease_tenant(&self, owner: &Owner, peer: Option<&Peer>) -> Result<Lease, CallError> {
        let session = match self.shared.job.launch.isolation {
            Isolation::Session => owner.session,
            Isolation::Shared | Isolation::User => None,
        };
        let owner = Owner { user: owner.user.clone(), session };
        self.tenants.lease(&self.shared, &owner, |evicted| {
            // Only a session's instance has a single client, whose abilities it can declare.
            let abilities = match peer {
                Some(peer) if session.is_some() => peer.abilities,
                _ => Abilities::ALL,
            };
            let instance = self.new_tenant(&owner, abilities);
            self.spawn_supervisor(&instance, evicted);
            instance
        })
    }

    fn new_tenant(&self, owner: &Owner, abilities: Abilities) -> Arc<Instance> {
        let tenancy = Tenancy { owner: owner.clone(), primary: self.unowned.clone() };
        Instance::new(self.shared.clone(), Some(tenancy), abilities)
    }

    pub fn end_session(&self, session: u64) {
        self.tenants.end_session(session);
    }

    /// Stops every instance, and waits until all have stopped.
    pub async fn stop(&self) {
        self.unowned.stop.cancel();
        self.supervisors.close();
        self.supervisors.wait().await;
    }
}
