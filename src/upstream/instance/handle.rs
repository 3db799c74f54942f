//! An instance: the state that its callers and its supervisor share.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::events::InstanceEvents;
use super::owner::Owner;
use super::shared::ServerShared;
use super::status::{InstanceStatus, Phase};
use crate::capacity::Holder;
use crate::launch::VolumeOwner;
use crate::protocol::Abilities;
use crate::upstream::transport::ChannelSettings;

/// What a tenant instance has that the primary does not.
pub struct Tenancy {
    pub owner: Owner,
    pub primary: Arc<Instance>,
}

pub struct Instance {
    pub shared: Arc<ServerShared>,
    /// `None` for the one instance that belongs to no caller.
    pub tenancy: Option<Tenancy>,
    /// It is a tenant that does the primary's work too.
    stands_in: AtomicBool,
    pub status: watch::Sender<InstanceStatus>,
    pub events: Arc<InstanceEvents>,
    /// Notified when something waits for the instance to start.
    pub wanted: Notify,
    /// Cancelled to stop it for good. Stopping the primary stops its tenants too.
    pub stop: CancellationToken,
    /// Cancelled once its supervisor has finished.
    pub stopped: CancellationToken,
    /// Locked while a session is being opened on an HTTP server.
    pub opening_session: tokio::sync::Mutex<()>,
    /// The client capabilities that are declared to a legacy server.
    abilities: Abilities,
    usage: Mutex<Usage>,
}

struct Usage {
    leases: usize,
    /// When a lease last ended, or else when the instance was made.
    last_used: Instant,
    /// It stops as soon as it has no lease.
    is_retired: bool,
}

impl Instance {
    pub(super) fn new(
        shared: Arc<ServerShared>,
        tenancy: Option<Tenancy>,
        abilities: Abilities,
    ) -> Arc<Self> {
        let stop = match &tenancy {
            Some(tenancy) => tenancy.primary.stop.child_token(),
            None => CancellationToken::new(),
        };
        Arc::new(Self {
            events: Arc::new(InstanceEvents::new(shared.clone())),
            shared,
            tenancy,
            stands_in: AtomicBool::new(false),
            status: watch::Sender::default(),
            wanted: Notify::new(),
            stop,
            stopped: CancellationToken::new(),
            opening_session: tokio::sync::Mutex::new(()),
            abilities,
            usage: Mutex::new(Usage { leases: 0, last_used: Instant::now(), is_retired: false }),
        })
    }

    /// The name of its server.
    pub fn server(&self) -> &str {
        self.shared.name()
    }

    pub fn is_primary(&self) -> bool {
        self.tenancy.is_none() || self.stands_in.load(Relaxed)
    }

    pub(super) fn set_stands_in(&self, stands_in: bool) {
        self.stands_in.store(stands_in, Relaxed);
    }

    /// Whose data its container keeps in volumes. `None` if nobody will come back to it.
    pub(super) fn volume_owner(&self) -> Option<VolumeOwner> {
        let owner = self.tenancy.as_ref().map(|tenancy| &tenancy.owner);
        if self.is_catalog_only() || owner.is_some_and(|owner| owner.session.is_some()) {
            return None;
        }
        let account_id = match owner {
            Some(owner) => owner.account_id(),
            None => self.shared.user.as_ref().map(|user| self.shared.job.account.id(user)),
        };
        Some(match account_id {
            Some(id) => VolumeOwner::Account(id),
            None if owner.is_some() && !self.shared.has_one_user() => VolumeOwner::Anonymous,
            None => VolumeOwner::AllCallers,
        })
    }

    /// Whether it runs only to fetch the catalog, because every caller gets a process of their own.
    pub fn is_catalog_only(&self) -> bool {
        self.tenancy.is_none() && self.shared.speaks_stdio() && self.shared.isolates_callers()
    }

    /// Whether it runs the container of an HTTP server. Tenants only open sessions in that.
    pub(super) fn runs_http_container(&self) -> bool {
        self.is_primary() && !self.shared.speaks_stdio() && !self.shared.is_remote()
    }

    pub(super) fn channel_settings(&self) -> ChannelSettings {
        let job = &self.shared.job;
        let holder = match &self.tenancy {
            Some(tenancy) => Holder::Caller(tenancy.owner.account_id().map(Arc::from)),
            None => Holder::Server(job.server.clone()),
        };
        ChannelSettings {
            server: job.server.clone(),
            abilities: self.abilities,
            forward_roots: job.launch.forward_roots,
            belongs_to_user: self.tenancy.is_some() || self.shared.user.is_some(),
            memory: self.shared.context.capacity.memory.share(holder),
            redactor: job.launch.http.redactor.clone(),
            hider: self.shared.hider.clone(),
            context: self.shared.context.clone(),
            events: self.events.clone(),
        }
    }

    /// Changes the status, and tells waiting calls and the reconciler.
    pub(super) fn update_status(&self, change: impl FnOnce(&mut InstanceStatus)) {
        self.status.send_modify(change);
        self.shared.wake_reconciler();
    }

    pub(super) fn report_progress(&self, progress: String) {
        self.update_status(|status| status.progress = Some(progress));
    }

    /// Starts it, if it is asleep, without waiting for a call.
    pub fn wake(&self) {
        let was_asleep = self.status.send_if_modified(|status| {
            let is_asleep = matches!(status.phase, Phase::Asleep);
            if is_asleep {
                status.phase = Phase::Starting;
            }
            is_asleep
        });
        if was_asleep {
            self.shared.catalogs.fetch_requested();
            self.wanted.notify_one();
        }
    }

    pub(super) fn lease_taken(&self) {
        self.usage.lock().leases += 1;
    }

    pub(super) fn lease_ended(&self) {
        let mut usage = self.usage.lock();
        usage.leases -= 1;
        usage.last_used = Instant::now();
        if usage.is_retired && usage.leases == 0 {
            self.stop.cancel();
        }
    }

    /// Stops it for good, once the calls and subscriptions that it has have ended.
    pub(super) fn retire(&self) {
        let mut usage = self.usage.lock();
        usage.is_retired = true;
        if usage.leases == 0 {
            self.stop.cancel();
        }
    }

    pub(super) fn is_leased(&self) -> bool {
        self.usage.lock().leases > 0
    }

    /// `None` while it is leased.
    pub(super) fn unused_since(&self) -> Option<Instant> {
        let usage = self.usage.lock();
        (usage.leases == 0).then_some(usage.last_used)
    }
}

/// Tells the instances of one server apart in the log: `primary`, `tenant:alice#7`.
impl fmt::Display for Instance {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (user, session) = match &self.tenancy {
            Some(Tenancy { owner, .. }) => (&owner.user, owner.session),
            None => (&self.shared.user, None),
        };
        formatter.write_str(if self.is_primary() { "primary" } else { "tenant" })?;
        if let Some(user) = user {
            write!(formatter, ":{user}")?;
        }
        if let Some(session) = session {
            write!(formatter, "#{session}")?;
        }
        Ok(())
    }
}
