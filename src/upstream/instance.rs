//! One process, container or HTTP session of a server, as its callers see it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::site::Site;
use super::subscriptions::Subscribers;
use crate::protocol::{Abilities, CallError, Revision};

/// A call waits for a restart that is due within this time, and otherwise fails at once.
const WORTH_WAITING: Duration = Duration::from_secs(3);
const OPENING_TIMEOUT: Duration = Duration::from_secs(2);

/// Whose instance it is. Callers with no name count as one user.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tenant {
    pub user: Option<Arc<str>>,
    pub session: Option<u64>,
}

#[derive(Default)]
pub enum Phase {
    #[default]
    Asleep,
    Starting,
    Ready(Arc<Connection>),
    /// With the earliest time at which a call can have it tried again.
    Failed(Instant),
    NeedsLogin,
    Stopped,
}

#[derive(Default)]
pub struct Status {
    pub phase: Phase,
    pub failed_starts: u64,
    /// The last start did not succeed.
    pub is_failing: bool,
    /// Its image is there, if it needs one.
    pub is_prepared: bool,
    pub last_error: Option<CallError>,
    pub progress: Option<String>,
    pub revision: Option<Revision>,
}

pub struct Instance {
    pub site: Arc<Site>,
    /// `None` for the first instance, which keeps the catalog and owns an HTTP server's container.
    pub tenant: Option<(Tenant, Arc<Instance>)>,
    /// What a legacy server is told that its client can do.
    pub abilities: Abilities,
    pub status: watch::Sender<Status>,
    pub subscribers: Subscribers,
    /// A call is waiting.
    pub wanted: Notify,
    /// The catalog needs fetching again.
    pub stale: Notify,
    pub stop: CancellationToken,
    pub stopped: CancellationToken,
    /// Locked while a session is being opened on an HTTP server.
    pub opening: tokio::sync::Mutex<()>,
    usage: Mutex<Usage>,
}

struct Usage {
    leases: usize,
    last: Instant,
}

/// Keeps an instance from being put to sleep.
pub struct Lease(pub Arc<Instance>);

impl Drop for Lease {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        usage.leases -= 1;
        usage.last = Instant::now();
    }
}

impl Instance {
    pub fn new(
        site: Arc<Site>,
        tenant: Option<(Tenant, Arc<Self>)>,
        abilities: Abilities,
    ) -> Arc<Self> {
        let stop = tenant.as_ref().map(|(_, first)| first.stop.child_token());
        Arc::new(Self {
            site,
            tenant,
            abilities,
            status: watch::Sender::default(),
            subscribers: Subscribers::default(),
            wanted: Notify::new(),
            stale: Notify::new(),
            stop: stop.unwrap_or_default(),
            stopped: CancellationToken::new(),
            opening: Default::default(),
            usage: Mutex::new(Usage { leases: 0, last: Instant::now() }),
        })
    }

    /// Whether all of its callers are one user.
    pub fn is_dedicated(&self) -> bool {
        self.tenant.is_some() || self.site.has_one_user()
    }

    /// Whether it runs only to learn the catalog, because every caller gets a process of their own.
    pub fn is_scout(&self) -> bool {
        self.tenant.is_none() && self.site.speaks_stdio() && self.site.isolates()
    }

    /// Returns once a run is to be cut short. A session that is half open could not be ended.
    pub async fn stopping(&self) {
        self.stop.cancelled().await;
        timeout(OPENING_TIMEOUT, self.opening.lock()).await.ok();
    }

    pub fn mark_stale(&self) {
        self.site.discovery.expect();
        self.stale.notify_one();
    }

    pub fn update(&self, change: impl FnOnce(&mut Status)) {
        self.status.send_modify(change);
        self.site.context.wake.notify_one();
    }

    pub fn lease(self: &Arc<Self>) -> Lease {
        self.usage.lock().leases += 1;
        Lease(self.clone())
    }

    /// `None` while it is in use.
    pub fn unused_since(&self) -> Option<Instant> {
        let usage = self.usage.lock();
        (usage.leases == 0).then_some(usage.last)
    }

    /// Waits until it has gone unused for `limit`, and puts it to sleep before anyone can use it.
    pub async fn doze_off(&self, limit: Duration) {
        let ready = Instant::now();
        let due = || self.unused_since().map(|since| since.max(ready) + limit);
        loop {
            sleep_until(
                due().unwrap_or_else(|| Instant::now() + limit.max(Duration::from_millis(100))),
            )
            .await;
            let fell_asleep = self.status.send_if_modified(|status| {
                let is_due = due().is_some_and(|due| due <= Instant::now());
                if is_due {
                    status.phase = Phase::Asleep;
                }
                is_due
            });
            if fell_asleep {
                return;
            }
        }
    }
}

impl Lease {
    /// The instance's connection, once it has one. It is started if need be.
    pub async fn connection(&self) -> Result<Arc<Connection>, CallError> {
        if let Phase::Ready(connection) = &self.0.status.borrow().phase
            && !connection.is_closed()
        {
            return Ok(connection.clone());
        }
        Box::pin(self.wait()).await
    }

    async fn wait(&self) -> Result<Arc<Connection>, CallError> {
        let mut changes = self.0.status.subscribe();
        let failed_before = changes.borrow().failed_starts;
        loop {
            {
                let status = changes.borrow_and_update();
                let cause = || {
                    let error = status.last_error.clone();
                    CallError {
                        sent: false,
                        ..error.unwrap_or_else(|| CallError::unsent("it is down"))
                    }
                };
                match &status.phase {
                    Phase::Ready(connection) if !connection.is_closed() => {
                        return Ok(connection.clone());
                    }
                    Phase::Stopped => return Err(CallError::unsent("it has been stopped")),
                    Phase::NeedsLogin => return Err(cause()),
                    _ if status.failed_starts > failed_before => return Err(cause()),
                    Phase::Failed(retry) if *retry > Instant::now() + WORTH_WAITING => {
                        return Err(cause());
                    }
                    Phase::Asleep | Phase::Failed(_) => self.0.wanted.notify_one(),
                    Phase::Ready(_) | Phase::Starting => {}
                }
            }
            changes.changed().await.ok();
        }
    }
}
