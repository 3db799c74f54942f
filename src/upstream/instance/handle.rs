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
use super::staleness::Staleness;
use super::status::{InstanceStatus, Phase};
use crate::capacity::Holder;
use crate::config::Isolation;
use crate::launch::VolumeOwner;
use crate::protocol::{Abilities, unique_id};
use crate::upstream::catalog::{FetchEvent, Lister};
use crate::upstream::eviction::Activity;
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

/// What an instance is leased for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Call,
    /// Also for a task that its client polls.
    Subscription,
    /// A subscription that is made again without its client asking. It evicts no instance.
    Renewal,
}

struct Usage {
    leases: usize,
    /// The leases that are for calls.
    calls: usize,
    /// When a lease last ended, or else when the instance was made.
    last_used: Instant,
    /// It stops as soon as it has no call.
    is_retired: bool,
}

impl Instance {
    /// `sibling` is another instance of the same user.
    pub(super) fn new(
        shared: Arc<ServerShared>,
        tenancy: Option<Tenancy>,
        abilities: Abilities,
        sibling: Option<&Instance>,
    ) -> Arc<Self> {
        let stop = match &tenancy {
            Some(tenancy) => tenancy.primary.stop.child_token(),
            None => CancellationToken::new(),
        };
        let lister = tenancy.as_ref().map(|Tenancy { owner, .. }| Lister {
            user: owner.catalog_name(),
            account: owner.account,
            session: owner.session,
            instance: unique_id(),
        });
        let staleness = Staleness::new(sibling.map(|sibling| &sibling.events.staleness));
        Arc::new(Self {
            events: Arc::new(InstanceEvents::new(shared.clone(), lister, staleness)),
            shared,
            tenancy,
            stands_in: AtomicBool::new(false),
            status: watch::Sender::default(),
            wanted: Notify::new(),
            stop,
            stopped: CancellationToken::new(),
            opening_session: tokio::sync::Mutex::new(()),
            abilities,
            usage: Mutex::new(Usage {
                leases: 0,
                calls: 0,
                last_used: Instant::now(),
                is_retired: false,
            }),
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

    /// Whose share it takes. `None` if the files alone have it run.
    pub(super) fn holder(&self) -> Option<Holder> {
        if let Some(tenancy) = &self.tenancy
            && !self.is_primary()
        {
            return Some(tenancy.owner.holder());
        }
        let account_id = self.shared.job.account.id(self.shared.user.as_ref()?);
        Some(Holder::Caller(Some(account_id.into())))
    }

    pub(super) fn has_been_ready(&self) -> bool {
        self.status.borrow().revision.is_some()
    }

    /// Tells the callers whose lists its catalog bears on.
    pub(super) fn record_fetch(&self, event: FetchEvent) {
        if self.is_primary() {
            self.shared.catalogs.record_fetch(event, None);
        }
        if let Some(lister) = &self.events.lister {
            self.shared.catalogs.record_fetch(event, Some(lister));
        }
        if matches!(event, FetchEvent::Ended | FetchEvent::GivenUp) {
            self.wake_reconciler();
        }
    }

    /// Tells the reconciler that its state or catalog has changed.
    pub(super) fn wake_reconciler(&self) {
        let user = match &self.tenancy {
            Some(tenancy) if !self.is_primary() => &tenancy.owner.user,
            _ => &self.shared.user,
        };
        let change = (self.shared.job.server.clone(), user.clone());
        self.shared.context.changes.add(change);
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
        let holder = self.holder().unwrap_or_else(|| Holder::Server(job.server.clone()));
        ChannelSettings {
            server: job.server.clone(),
            abilities: self.abilities,
            forward_roots: job.launch.forward_roots,
            belongs_to_user: self.tenancy.is_some() || self.shared.user.is_some(),
            // A tenant is already apart from the others.
            isolation: if self.tenancy.is_some() {
                Isolation::Shared
            } else {
                job.launch.isolation
            },
            memory: self.shared.context.capacity.memory.share(holder),
            redactor: job.launch.http.redactor.clone(),
            hider: self.shared.hider.clone(),
            context: self.shared.context.clone(),
            events: self.events.clone(),
        }
    }

    /// Changes the status, and tells those who wait for that.
    pub(super) fn update_status(&self, change: impl FnOnce(&mut InstanceStatus)) {
        self.status.send_modify(change);
        // Of a tenant's state, streams only need to know if it bears on subscriptions that have
        // lost their instance.
        if self.is_primary()
            || self.is_retired()
            || self.shared.has_waiting_subscription.swap(false, Relaxed)
        {
            self.wake_reconciler();
        }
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
            self.record_fetch(FetchEvent::Requested);
            self.wanted.notify_one();
        }
    }

    pub(super) fn lease_taken(&self, purpose: Purpose) {
        let mut usage = self.usage.lock();
        usage.leases += 1;
        usage.calls += usize::from(purpose == Purpose::Call);
    }

    pub(super) fn lease_ended(&self, purpose: Purpose) {
        let mut usage = self.usage.lock();
        usage.leases -= 1;
        usage.calls -= usize::from(purpose == Purpose::Call);
        usage.last_used = Instant::now();
        if usage.is_retired && usage.calls == 0 {
            self.stop.cancel();
        }
    }

    /// Stops it for good, once the calls that it has have ended.
    pub(super) fn retire(&self) {
        let mut usage = self.usage.lock();
        usage.is_retired = true;
        if usage.calls == 0 {
            self.stop.cancel();
        }
    }

    pub(super) fn is_retired(&self) -> bool {
        self.usage.lock().is_retired
    }

    /// What it is doing, and when a lease last ended.
    pub(super) fn activity(&self) -> (Activity, Instant) {
        let usage = self.usage.lock();
        let activity = if usage.calls > 0 {
            Activity::Calling
        } else if usage.leases > 0 {
            Activity::Subscribed
        } else {
            Activity::Idle
        };
        (activity, usage.last_used)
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
