//! The task that starts an instance, watches it, and starts it again.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::Instrument;

use super::connection::Connection;
use super::instance::{Instance, Phase};
use super::refresh::{keep_catalog, refresh};
use super::run::{Run, exited};
use super::streamable::FORGOTTEN;
use super::subscriptions::Keeper;
use crate::outbound::Client;
use crate::protocol::CallError;
use crate::telemetry;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// Trying a remote server costs little, so a call may have it tried this soon.
const REMOTE_RETRY: Duration = Duration::from_millis(250);
/// A run that lasts this long, or answers a call, resets the backoff.
const STEADY: Duration = Duration::from_secs(10);
/// How long the parts of a death (the exit status, the last output) may take to arrive.
const LAST_WORDS: Duration = Duration::from_millis(200);
const TENANT_IDLE: Duration = Duration::from_secs(30 * 60);

enum Ending {
    Stopped,
    Idle,
    Failed(CallError),
}

pub struct Supervisor {
    instance: Arc<Instance>,
    failures: u32,
    /// The last start died of the probe, or at least during it.
    skips_probe: bool,
}

impl Supervisor {
    /// It starts asleep. `after` is an instance that has to make room first.
    pub fn spawn(instance: &Arc<Instance>, after: Option<Arc<Instance>>) {
        let supervisor = Self { instance: instance.clone(), failures: 0, skips_probe: false };
        instance.site.supervisors.spawn(async move {
            if let Some(evicted) = after {
                evicted.stopped.cancelled().await;
            }
            supervisor.supervise().await;
        });
    }

    async fn supervise(mut self) {
        let instance = self.instance.clone();
        let mut is_awake = false;
        while is_awake || self.wait_until_wanted().await {
            instance.update(|status| status.phase = Phase::Starting);
            let mut run = Run::default();
            let ending = tokio::select! {
                biased;
                () = instance.stopping() => Ending::Stopped,
                ending = Box::pin(self.run(&mut run)) => ending,
            };
            is_awake = match Box::pin(self.wind_up(run, ending)).await {
                Some(pause) => {
                    instance.stop.run_until_cancelled(pause.pass(&instance)).await.is_some()
                }
                None => false,
            };
            if is_awake && instance.tenant.is_some() && instance.unused_since().is_some() {
                is_awake = false;
            }
        }
        if let Some((tenant, _)) = &instance.tenant {
            instance.site.tenants.lock().retain(|_, other| !Arc::ptr_eq(other, &instance));
            tenant.user.iter().for_each(|user| instance.site.discovery.found_for(user, None));
        }
        instance.update(|status| status.phase = Phase::Stopped);
        instance.stopped.cancel();
    }

    /// Whether to start, rather than to end.
    async fn wait_until_wanted(&self) -> bool {
        let instance = &self.instance;
        if let Some((tenant, _)) = &instance.tenant {
            // Leases on a tenant's instance are taken under this lock.
            let mut tenants = instance.site.tenants.lock();
            let is_unused = instance.unused_since().is_some();
            if is_unused && tenants.get(tenant).is_some_and(|it| Arc::ptr_eq(it, instance)) {
                tenants.remove(tenant);
            }
            return !is_unused && !instance.stop.is_cancelled();
        }
        let wanted = async {
            if instance.unused_since().is_some() {
                instance.wanted.notified().await;
            }
        };
        instance.stop.run_until_cancelled(wanted).await.is_some()
    }

    async fn run(&mut self, run: &mut Run) -> Ending {
        loop {
            match self.serve(run).await {
                // A container that has only forgotten a session needs a handshake, not a restart.
                Ending::Failed(error)
                    if error.message.starts_with(FORGOTTEN)
                        && run.handle.is_some()
                        && run.ready_at.take().is_some() =>
                {
                    run.connection.take().inspect(|connection| connection.channel.close(FORGOTTEN));
                }
                ending => return ending,
            }
        }
    }

    async fn serve(&mut self, run: &mut Run) -> Ending {
        let instance = self.instance.clone();
        let span = tracing::info_span!("start", remora.server = &*instance.site.job.server);
        let connecting = run.connect(&instance, &mut self.skips_probe).instrument(span.clone());
        let (connection, first) = match connecting.await {
            Ok(connected) => connected,
            Err(error) => {
                telemetry::mark_failed(&span, &instance.site.redact(&error.message));
                return Ending::Failed(error);
            }
        };
        drop(span);
        run.connection = Some(connection.clone());
        let serving = async {
            let mut keeper = Keeper::default();
            keeper.sync(&instance, &connection).await;
            if instance.tenant.is_none() {
                refresh(&instance, &connection).await?;
            }
            run.ready_at = Some(Instant::now());
            announce(&instance, &connection);
            tokio::select! {
                () = until_idle(&instance) => Ok(()),
                error = connection.unhealthy() => Err(error),
                never = keep_catalog(&instance, &connection) => match never {},
                never = keeper.keep(&instance, &connection) => match never {},
            }
        };
        let closed = async |connection: Option<&Connection>| match connection {
            Some(Connection { channel, .. }) => {
                channel.closed.cancelled().await;
                Ending::Failed(CallError::sent(channel.mux.closed().unwrap_or_default()))
            }
            None => pending().await,
        };
        tokio::select! {
            served = serving => served.map_or_else(Ending::Failed, |()| Ending::Idle),
            cause = exited(&mut run.handle) => Ending::Failed(CallError::sent(cause)),
            ending = closed(Some(&connection)) => ending,
            // A session on a remote server does not depend on the first one.
            ending = closed(first.as_deref().filter(|_| !instance.site.is_remote())) => ending,
        }
    }

    /// Undoes a run. Returns the pause before the next, if one is to follow unasked.
    async fn wind_up(&mut self, mut run: Run, ending: Ending) -> Option<Pause> {
        let pause = match ending {
            Ending::Failed(error) => Some(self.note_failure(&mut run, error).await),
            Ending::Stopped | Ending::Idle => {
                if let Some(connection) = &run.connection {
                    connection.channel.end("it was stopped");
                    connection.take_leave().await;
                }
                // Only calls that arrive from now on are a reason to wake.
                self.failures = 0;
                self.instance.wanted.notified().now_or_never();
                self.instance.update(|status| status.phase = Phase::Asleep);
                None
            }
        };
        if let Some(handle) = run.handle {
            handle.stop().await;
        }
        run.stderr.inspect(|reading| reading.abort());
        pause
    }

    async fn note_failure(&mut self, run: &mut Run, mut error: CallError) -> Pause {
        let (instance, site) = (&self.instance, &self.instance.site);
        let mut exit = run.exit(site, LAST_WORDS).await;
        if let Some(Connection { channel, client, .. }) = run.connection.as_deref() {
            let cause = site.redact(exit.as_ref().unwrap_or(&error.message));
            channel.close(&cause);
            // Calls to a remote server have streams of their own, and may yet be answered.
            if client.is_none() || run.handle.is_some() {
                channel.end(&cause);
            }
        }
        // The calls have failed, but the status can wait for a busy engine to tell why.
        if exit.is_none() {
            exit = run.exit(site, LAST_WORDS * 10).await;
        }
        let last_line = exit.as_ref().and_then(|_| site.stderr.lock().back().cloned());
        error = exit.map_or(error, CallError::sent);
        error.message = site.redact(&error.message).into_owned();
        let has_served = run.connection.take().is_some_and(|it| it.channel.mux.has_served());
        if has_served || run.ready_at.is_some_and(|at| at.elapsed() > STEADY) {
            self.failures = 0;
        }
        let backoff = FIRST_BACKOFF.saturating_mul(1 << self.failures.min(16)).min(MAX_BACKOFF);
        self.failures += 1;
        let earliest = if site.is_remote() { backoff.min(REMOTE_RETRY) } else { backoff };
        let (now, login) = (Instant::now(), run.client.take().filter(Client::needs_login));
        // A server that died of the probe has not failed yet: it has not been greeted its own way.
        let counts = run.ready_at.is_none() && !(self.skips_probe && self.failures == 1);
        if !instance.status.borrow().is_failing && (counts || run.ready_at.is_some()) {
            tracing::warn!(
                server = &*site.job.server,
                stderr = last_line,
                "the server failed: {error}"
            );
        }
        if counts && instance.tenant.is_none() {
            site.discovery.expect_nothing();
        }
        instance.wanted.notified().now_or_never();
        instance.update(|status| {
            status.phase =
                if login.is_some() { Phase::NeedsLogin } else { Phase::Failed(now + earliest) };
            status.failed_starts += u64::from(counts);
            (status.is_failing, status.last_error, status.progress) = (counts, Some(error), None);
        });
        login.map_or(
            Pause::Backoff { earliest: now + earliest, latest: now + backoff },
            Pause::Login,
        )
    }
}

enum Pause {
    Backoff { earliest: Instant, latest: Instant },
    Login(Client),
}

impl Pause {
    async fn pass(self, instance: &Instance) {
        match self {
            Self::Backoff { earliest, latest } => {
                sleep_until(earliest).await;
                tokio::time::timeout_at(latest, instance.wanted.notified()).await.ok();
                instance.site.restarts.fetch_add(1, Relaxed);
            }
            Self::Login(client) => {
                while client.needs_login() {
                    sleep(REMOTE_RETRY).await;
                }
                instance.site.discovery.expect();
            }
        }
    }
}

fn announce(instance: &Instance, connection: &Arc<Connection>) {
    let revision = connection.revision();
    if instance.tenant.is_none() {
        let server = &*instance.site.job.server;
        tracing::info!(server, revision = revision.as_str(), "the server is ready");
    }
    instance.update(|status| {
        (status.phase, status.revision) = (Phase::Ready(connection.clone()), Some(revision));
        (status.is_failing, status.progress) = (false, None);
    });
}

async fn until_idle(instance: &Instance) {
    let configured = instance.site.job.launch.idle_timeout;
    match configured.or(instance.tenant.as_ref().map(|_| TENANT_IDLE)) {
        _ if instance.is_scout() => instance.doze_off(Duration::ZERO).await,
        Some(limit) => instance.doze_off(limit).await,
        None => pending().await,
    }
}
