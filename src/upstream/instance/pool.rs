//! All instances of one server, and which of them serves a caller.

use std::sync::Arc;

use tokio_util::task::TaskTracker;

use super::handle::{Instance, Owner, Tenancy};
use super::lease::{Lease, Leases};
use super::shared::ServerShared;
use super::supervisor::supervise;
use super::tenants::Tenants;
use crate::config::Isolation;
use crate::protocol::{Abilities, CallError, Peer};

pub struct InstancePool {
    pub shared: Arc<ServerShared>,
    pub primary: Arc<Instance>,
    tenants: Arc<Tenants>,
    supervisors: TaskTracker,
}

impl InstancePool {
    /// Has only the primary instance, which is asleep.
    pub fn new(shared: ServerShared) -> Self {
        let shared = Arc::new(shared);
        let primary = Instance::new(shared.clone(), None, Abilities::ALL);
        let pool =
            Self { shared, primary, tenants: Arc::default(), supervisors: TaskTracker::new() };
        pool.spawn_supervisor(&pool.primary, None);
        pool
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
        if self.primary.is_catalog_only() {
            return Ok(Leases { _primary: None, serving: self.lease_tenant(owner, peer)? });
        }
        let primary = Lease::new(&self.primary);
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
            let tenancy = Tenancy { owner: owner.clone(), primary: self.primary.clone() };
            let instance = Instance::new(self.shared.clone(), Some(tenancy), abilities);
            self.spawn_supervisor(&instance, evicted);
            instance
        })
    }

    pub fn end_session(&self, session: u64) {
        self.tenants.end_session(session);
    }

    /// Stops every instance, and waits until all have stopped.
    pub async fn stop(&self) {
        self.primary.stop.cancel();
        self.supervisors.close();
        self.supervisors.wait().await;
    }
}
