//! All instances of one server, and which of them serves a caller.

use std::sync::Arc;

use tokio_util::task::TaskTracker;

use super::audience::Audience;
use super::handle::{Instance, Tenancy};
use super::lease::{Lease, Leases};
use super::owner::Owner;
use super::shared::ServerShared;
use super::supervisor::supervise;
use super::tenants::Tenants;
use crate::config::{Accounts, Isolation};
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
        let owner = match &*self.shared.audience.borrow() {
            Audience::One(owner) => owner.clone(),
            // An open gateway's callers have no name, and need no rule.
            Audience::Nobody => Owner::default(),
            Audience::Operator | Audience::Many => return None,
        };
        let instance = self.new_tenant(&owner, Abilities::ALL);
        instance.set_stands_in(true);
        self.tenants.insert(owner, instance.clone());
        self.spawn_supervisor(&instance, None);
        Some(instance)
    }

    pub fn primary(&self) -> &Arc<Instance> {
        self.stand_in.as_ref().filter(|instance| instance.is_primary()).unwrap_or(&self.unowned)
    }

    fn stand_ins_owner(&self) -> Option<&Owner> {
        self.primary().tenancy.as_ref().map(|tenancy| &tenancy.owner)
    }

    pub fn set_audience(&self, audience: Audience) {
        if self.stand_ins_owner().is_some_and(|owner| !audience.is_only(owner)) {
            let stand_in = self.primary();
            self.demote_stand_in();
            // If its user cannot call any more, the next one's process is to be the only one.
            if audience != Audience::Many && self.tenants.remove_if_unleased(stand_in) {
                stand_in.stop.cancel();
            }
        }
        self.shared.audience.send_replace(audience);
    }

    /// It goes on for its own user, and a fresh process fetches the catalog for the others: what the
    /// stand-in lists may show what its user has done.
    fn demote_stand_in(&self) {
        let Some(owner) = self.stand_ins_owner() else { return };
        // `record_catalog` takes the same lock, so it cannot share a catalog in between.
        self.shared.audience.send_modify(|_| {
            self.primary().set_stands_in(false);
            self.shared.catalogs.unshare(owner.user.as_ref(), owner.account);
        });
        self.unowned.wake();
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
        let owner = Owner { session, ..owner.clone() };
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

    pub fn retain_accounts(&self, accounts: &Accounts) {
        if self.stand_ins_owner().is_some_and(|owner| owner.has_left(accounts)) {
            self.demote_stand_in();
        }
        self.tenants.retain_accounts(accounts);
    }

    /// Stops every instance, and waits until all have stopped.
    pub async fn stop(&self) {
        self.unowned.stop.cancel();
        self.supervisors.close();
        self.supervisors.wait().await;
    }
}
