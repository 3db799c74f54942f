//! All instances of one server, and which of them serves a caller.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use tokio_util::task::TaskTracker;

use super::audience::Audience;
use super::handle::{Instance, Purpose, Tenancy};
use super::lease::{Lease, Leases};
use super::owner::Owner;
use super::shared::ServerShared;
use super::supervisor::supervise;
use super::tenants::Tenants;
use crate::capacity::offloadable;
use crate::config::{Accounts, Isolation};
use crate::protocol::{Abilities, CallError, Peer};

/// What an instance declares to a legacy server, unless it is one session's.
const FOR_ANY_CLIENT: Abilities = Abilities::QUESTIONS.with(Abilities::APPS);

pub struct InstancePool {
    pub shared: Arc<ServerShared>,
    /// The primary, unless a tenant stands in for it.
    unowned: Arc<Instance>,
    /// The tenant of the only user who can call the server. There is none once several could.
    stand_in: ArcSwapOption<Instance>,
    tenants: Arc<Tenants>,
    supervisors: TaskTracker,
}

impl InstancePool {
    /// Nothing runs until the primary is woken or a lease is taken.
    pub fn new(shared: ServerShared) -> Self {
        let shared = Arc::new(shared);
        let unowned = Instance::new(shared.clone(), None, FOR_ANY_CLIENT, None);
        let pool = Self {
            shared,
            unowned,
            stand_in: ArcSwapOption::empty(),
            tenants: Arc::default(),
            supervisors: TaskTracker::new(),
        };
        if pool.shared.speaks_stdio() {
            let tenants = Arc::downgrade(&pool.tenants);
            pool.shared.context.user_processes.add_server(tenants);
        }
        pool.spawn_supervisor(&pool.unowned, None);
        let sole_owner = pool.shared.audience.borrow().sole_owner();
        if let Some(owner) = sole_owner
            && pool.shared.has_process_per_user
        {
            pool.add_stand_in(owner, None);
        }
        pool
    }

    fn add_stand_in(&self, owner: Owner, predecessor: Option<Arc<Instance>>) {
        let instance = self.new_tenant(&owner, FOR_ANY_CLIENT, None);
        instance.set_stands_in(true);
        self.shared.catalogs.store_for_account(owner.catalog_account_id());
        self.tenants.insert(&owner, instance.clone());
        self.spawn_supervisor(&instance, predecessor);
        self.stand_in.store(Some(instance));
    }

    pub fn primary(&self) -> Arc<Instance> {
        self.stand_in.load_full().unwrap_or_else(|| self.unowned.clone())
    }

    pub fn set_audience(&self, audience: Audience) {
        if let Some(demoted) = self.demote_stand_in_if(|owner| !audience.is_only(owner)) {
            // Another sole user takes over, and the server may be unable to run twice.
            if let Some(owner) = audience.sole_owner() {
                self.tenants.remove(&demoted);
                demoted.retire();
                self.add_stand_in(owner, Some(demoted));
            }
            self.primary().wake();
        }
        self.shared.audience.send_replace(audience);
    }

    /// Makes the stand-in a plain tenant, and returns it. The next primary has to fetch the catalog
    /// anew, because what the stand-in lists may show what its user has done.
    fn demote_stand_in_if(&self, condition: impl FnOnce(&Owner) -> bool) -> Option<Arc<Instance>> {
        let stand_in = self.stand_in.load_full()?;
        let owner = &stand_in.tenancy.as_ref()?.owner;
        let lister = stand_in.events.lister.as_ref()?;
        if !condition(owner) {
            return None;
        }
        // `record_catalog` takes the same lock, so it cannot share a catalog in between.
        self.shared.audience.send_modify(|_| {
            self.stand_in.store(None);
            stand_in.set_stands_in(false);
            self.shared.catalogs.unshare(lister);
        });
        Some(stand_in)
    }

    /// The supervisor waits until `predecessor` has stopped, so that the two never run at once.
    fn spawn_supervisor(&self, instance: &Arc<Instance>, predecessor: Option<Arc<Instance>>) {
        let instance = instance.clone();
        let tenants = self.tenants.clone();
        self.supervisors.spawn(async move {
            if let Some(predecessor) = predecessor {
                predecessor.stopped.cancelled().await;
            }
            offloadable(supervise(instance, tenants)).await;
        });
    }

    /// Leases the instance that is to serve this caller.
    pub async fn lease(
        &self,
        owner: &Owner,
        peer: Option<&Peer>,
        purpose: Purpose,
    ) -> Result<Leases, CallError> {
        if self.unowned.is_catalog_only() {
            return Ok(Leases { primary: None, serving: self.lease_tenant(owner, peer, purpose)? });
        }
        let primary = Lease::new(&self.unowned, purpose);
        if !self.shared.speaks_stdio() && self.needs_own_session(&primary, peer).await? {
            let serving = self.lease_tenant(owner, peer, purpose)?;
            return Ok(Leases { primary: Some(primary), serving });
        }
        Ok(Leases { primary: None, serving: primary })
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

    fn lease_tenant(
        &self,
        owner: &Owner,
        peer: Option<&Peer>,
        purpose: Purpose,
    ) -> Result<Lease, CallError> {
        let session = match self.shared.job.launch.isolation {
            Isolation::Session => owner.session,
            Isolation::Shared | Isolation::User => None,
        };
        let owner = Owner { session, ..owner.clone() };
        self.tenants.lease(&self.shared, &owner, purpose, |neighbours| {
            // Only a session's instance has a single client, whose abilities it can declare.
            let abilities = match peer {
                Some(peer) if session.is_some() => peer.abilities,
                _ => FOR_ANY_CLIENT,
            };
            let instance = self.new_tenant(&owner, abilities, neighbours.sibling);
            self.spawn_supervisor(&instance, neighbours.predecessor);
            instance
        })
    }

    fn new_tenant(
        &self,
        owner: &Owner,
        abilities: Abilities,
        sibling: Option<&Instance>,
    ) -> Arc<Instance> {
        let tenancy = Tenancy { owner: owner.clone(), primary: self.unowned.clone() };
        Instance::new(self.shared.clone(), Some(tenancy), abilities, sibling)
    }

    pub fn end_session(&self, owner: &Owner) {
        self.tenants.end_session(owner);
    }

    pub fn retain_accounts(&self, accounts: &Accounts) {
        if self.demote_stand_in_if(|owner| owner.has_left(accounts)).is_some() {
            self.unowned.wake();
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
