//! One server, with one set of launch settings, from its start to its last call.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Serialize;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::channel::Request;
use super::connection::Connection;
use super::discovery::{Awaited, Catalogs, Discovery};
use super::instance::{Instance, Lease, Phase, Tenant};
use super::mux::Reply;
use super::site::Site;
use super::subscriptions::{Subscription, Updates};
use super::supervisor::Supervisor;
use super::{Catalog, Context};
use crate::config::{Isolation, Launch};
use crate::launch::Job;
use crate::protocol::{Abilities, CallError, Peer, Revision};
use crate::store::CatalogFile;
use crate::util::hex;

/// A session costs far less than a process, so `limits.instances_per_server` is only their floor.
const MAX_HTTP_SESSIONS: usize = 1024;

pub struct Upstream {
    site: Arc<Site>,
    first: Arc<Instance>,
    calls: TaskTracker,
}

/// On whose behalf a server is used.
#[derive(Clone)]
pub struct Owner {
    pub user: Option<Arc<str>>,
    pub session: Option<u64>,
}

/// The right to make a call that a drain will wait for.
pub struct CallPermit {
    pub upstream: Arc<Upstream>,
    _counted: TaskTrackerToken,
}

/// Ordered by how much it tells an operator about a server that several users run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Disabled,
    Stopped,
    Idle,
    NeedsLogin,
    Failed,
    Starting,
    Ready,
}

pub struct Health {
    pub state: State,
    pub is_prepared: bool,
    pub revision: Option<Revision>,
    pub restarts: u64,
    pub last_error: Option<String>,
    pub progress: Option<String>,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Disabled => "disabled",
            Self::Stopped => "stopped",
            Self::Idle => "idle",
            Self::NeedsLogin => "needs_login",
            Self::Failed => "failed",
            Self::Starting => "starting",
            Self::Ready => "ready",
        }
    }
}

impl Upstream {
    /// It runs nothing until it is both woken and released.
    pub fn new(
        job: Job,
        owner: Option<Arc<str>>,
        inherited: Option<Arc<Catalog>>,
        context: &Arc<Context>,
    ) -> Arc<Self> {
        let id = match &owner {
            Some(user) => format!("{}.{}", job.server, hex(user.as_bytes())),
            None => job.server.to_string(),
        };
        let file = |state| CatalogFile::new(state, &id, hex(&job.launch.fingerprint()));
        let site = Arc::new(Site {
            discovery: Discovery::new(context.memory.as_ref().map(file), inherited),
            job,
            owner,
            context: context.clone(),
            tenants: Default::default(),
            restarts: Default::default(),
            stderr: Default::default(),
            released: Default::default(),
            supervisors: TaskTracker::new(),
        });
        let first = Instance::new(site.clone(), None, Abilities::ALL);
        Supervisor::spawn(&first, None);
        Arc::new(Self { site, first, calls: TaskTracker::new() })
    }

    pub fn launch(&self) -> &Launch {
        &self.site.job.launch
    }

    pub fn wake(&self) {
        let was_asleep = self.first.status.send_if_modified(|status| {
            let is_asleep = matches!(status.phase, Phase::Asleep);
            if is_asleep {
                status.phase = Phase::Starting;
            }
            is_asleep
        });
        if was_asleep {
            self.site.discovery.expect();
            self.first.wanted.notify_one();
        }
    }

    pub fn release(&self) {
        self.site.released.cancel();
    }

    pub fn is_released(&self) -> bool {
        self.site.released.is_cancelled()
    }

    pub fn catalogs(&self) -> Catalogs {
        self.site.discovery.catalogs()
    }

    /// The catalog that someone who has seen `version` should wait for, asked for if need be.
    pub fn awaited(&self, version: u64) -> Option<Awaited> {
        if self.site.discovery.is_blank() {
            self.wake();
        }
        self.site.discovery.awaited(version)
    }

    pub fn health(&self) -> Health {
        let status = self.first.status.borrow();
        let state = match status.phase {
            Phase::Ready(_) => State::Ready,
            Phase::Asleep if self.first.is_scout() && status.revision.is_some() => State::Ready,
            Phase::Asleep => State::Idle,
            Phase::Starting if !status.is_failing => State::Starting,
            Phase::Starting | Phase::Failed(_) => State::Failed,
            Phase::NeedsLogin => State::NeedsLogin,
            Phase::Stopped => State::Stopped,
        };
        Health {
            state,
            is_prepared: status.is_prepared,
            revision: status.revision,
            restarts: self.site.restarts.load(Relaxed),
            last_error: status.last_error.as_ref().map(|error| error.message.clone()),
            progress: status.progress.clone(),
        }
    }

    /// The last lines that it wrote.
    pub fn stderr(&self) -> Vec<String> {
        self.site.stderr.lock().iter().cloned().collect()
    }

    /// `None` once it drains: the caller's table is out of date.
    pub fn enter(self: &Arc<Self>) -> Option<CallPermit> {
        let pass = CallPermit { upstream: self.clone(), _counted: self.calls.token() };
        (!self.calls.is_closed()).then_some(pass)
    }

    /// Takes no more calls. Returns whether it did until now.
    pub fn close(&self) -> bool {
        self.calls.close()
    }

    /// Lets the calls in flight finish, for at most `patience`, and then stops every instance.
    pub async fn drain(&self, patience: Duration) {
        self.calls.close();
        tokio::time::timeout(patience, self.calls.wait()).await.ok();
        self.first.stop.cancel();
        self.site.supervisors.close();
        self.site.supervisors.wait().await;
    }

    pub fn end_session(&self, session: u64) {
        self.site.tenants.lock().retain(|tenant, instance| {
            let is_over = tenant.session == Some(session);
            if is_over {
                instance.stop.cancel();
            }
            !is_over
        });
    }

    pub async fn subscribe(
        &self,
        owner: &Owner,
        peer: &Peer,
        uri: &Arc<str>,
        updates: &Arc<Updates>,
    ) -> Result<Subscription, CallError> {
        let (first, own) = self.leases(owner, Some(peer)).await?;
        Ok(Subscription::new(first.into_iter().chain(own).collect(), uri, updates))
    }

    /// A lease on the first instance, on the owner's own, or on both for a session in a container.
    async fn leases(
        &self,
        owner: &Owner,
        peer: Option<&Peer>,
    ) -> Result<(Option<Lease>, Option<Lease>), CallError> {
        let site = &self.site;
        if self.first.is_scout() {
            return Ok((None, Some(self.own_instance(owner, peer)?)));
        }
        let first = self.first.lease();
        let needs_own = !site.speaks_stdio() && {
            let connection = first.connection().await?;
            let may_go_back = site.job.launch.protocol_version.is_none()
                && peer.is_some_and(|peer| !peer.revision.is_modern());
            match connection.revision().is_modern() {
                true => may_go_back && connection.has_richer_past().await,
                false => site.isolates(),
            }
        };
        Ok((Some(first), needs_own.then(|| self.own_instance(owner, peer)).transpose()?))
    }

    fn own_instance(&self, owner: &Owner, peer: Option<&Peer>) -> Result<Lease, CallError> {
        let site = &self.site;
        let session = owner.session.filter(|_| site.job.launch.isolation == Isolation::Session);
        let tenant = Tenant { user: owner.user.clone(), session };
        let mut tenants = site.tenants.lock();
        if let Some(instance) = tenants.get(&tenant) {
            return Ok(instance.lease());
        }
        let limit = site.context.limits.load().instances_per_server;
        let limit = if site.speaks_stdio() { limit } else { limit.max(MAX_HTTP_SESSIONS) };
        let mut evicted = None;
        if tenants.len() >= limit {
            let unused = tenants.iter().filter_map(|(key, it)| Some((it.unused_since()?, key)));
            let oldest = unused.min_by_key(|(since, _)| *since).map(|(_, key)| key.clone());
            evicted = Some(oldest.and_then(|key| tenants.remove(&key)).ok_or_else(|| {
                CallError::gateway(format!(
                    "all {limit} of its instances are busy (limits.instances_per_server)"
                ))
            })?);
        }
        evicted.iter().for_each(|instance| instance.stop.cancel());
        let abilities =
            peer.filter(|_| session.is_some()).map_or(Abilities::ALL, |peer| peer.abilities);
        let instance =
            Instance::new(site.clone(), Some((tenant.clone(), self.first.clone())), abilities);
        let lease = instance.lease();
        Supervisor::spawn(&instance, evicted);
        tenants.insert(tenant, instance);
        Ok(lease)
    }
}

impl CallPermit {
    pub async fn call(&self, owner: &Owner, request: &Request) -> Reply {
        let mut is_repeat = false;
        let error = loop {
            let (connection, _leases) = match self.connect(owner, request).await {
                Ok(connected) => connected,
                Err(error) => break error,
            };
            match connection.call(request).await {
                // It was refused unread by a connection that is gone, so the next may have it.
                Err(error) if !error.sent && connection.is_closed() && !is_repeat => {
                    is_repeat = true
                }
                Err(error) => break error,
                Ok(outcome) => return Ok(connection.channel.conceal(outcome)),
            }
        };
        let site = &self.upstream.site;
        let message = format!("server `{}`: {}", site.job.server, site.redact(&error.message));
        Err(CallError { message, ..error })
    }

    async fn connect(
        &self,
        owner: &Owner,
        request: &Request,
    ) -> Result<(Arc<Connection>, (Option<Lease>, Option<Lease>)), CallError> {
        let leases = self.upstream.leases(owner, request.peer.as_deref()).await?;
        let lease = leases.1.as_ref().or(leases.0.as_ref());
        let connection =
            lease.ok_or_else(|| CallError::gateway("it has no instance"))?.connection().await?;
        Ok((connection, leases))
    }
}
