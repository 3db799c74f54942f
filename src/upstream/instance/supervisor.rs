//! The task that drives one instance through its lifecycle, and publishes its status.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::handle::Instance;
use super::lifecycle::{
    Failure, FailureStage, InstanceKind, Lifecycle, LifecycleEvent, LifecycleState, StopReason,
};
use super::runner::Runner;
use super::status::Phase;
use super::tenants::Tenants;
use crate::protocol::Culprit;
use crate::upstream::catalog::FetchEvent;

/// How long a stop waits for a handshake over HTTP to finish. If it is cut short, the server is
/// left with a session that nobody can delete.
const OPENING_SESSION_TIMEOUT: Duration = Duration::from_secs(2);
const SECOND_PROCESS_HINT: &str =
    "; it is already running for one user, so if it cannot run twice, set `isolation: shared`";

/// Runs until the instance has stopped for good.
pub async fn supervise(instance: Arc<Instance>, tenants: Arc<Tenants>) {
    let mut lifecycle = Lifecycle::new(InstanceKind {
        is_tenant: !instance.is_primary(),
        is_remote: instance.shared.is_remote(),
        runs_http_container: instance.runs_http_container(),
    });
    let mut supervisor = Supervisor { runner: Runner::new(instance.clone()), instance, tenants };
    loop {
        // Boxed, so that the task of a sleeping instance is not as large as the largest future.
        let event = match &lifecycle.state {
            LifecycleState::Asleep => supervisor.wait_until_wanted().await,
            LifecycleState::Starting => Box::pin(supervisor.start()).await,
            LifecycleState::Reconnecting => Box::pin(supervisor.reconnect()).await,
            LifecycleState::Ready { .. } => Box::pin(supervisor.serve()).await,
            LifecycleState::Stopping(reason) => Box::pin(supervisor.stop(*reason)).await,
            LifecycleState::Failing { error, .. } => {
                LifecycleEvent::Diagnosed(Box::pin(supervisor.runner.diagnose(error.clone())).await)
            }
            LifecycleState::BackingOff { failure, earliest_retry, retry_at } => {
                Box::pin(supervisor.back_off(failure, *earliest_retry, *retry_at)).await
            }
            LifecycleState::NeedsLogin { failure } => {
                Box::pin(supervisor.wait_for_login(failure)).await
            }
            LifecycleState::Stopped => return Box::pin(supervisor.finish()).await,
        };
        // A stand-in may have become a plain tenant meanwhile.
        lifecycle.kind.is_tenant = !supervisor.instance.is_primary();
        lifecycle = lifecycle.step(event, Instant::now());
    }
}

/// Has a method for the work of each [`LifecycleState`].
struct Supervisor {
    instance: Arc<Instance>,
    tenants: Arc<Tenants>,
    runner: Runner,
}

impl Supervisor {
    /// The primary sleeps until it is wanted. A tenant that is not wanted right now is removed.
    async fn wait_until_wanted(&self) -> LifecycleEvent {
        let instance = &self.instance;
        let wanted = async {
            if instance.is_primary() {
                if !instance.is_leased() {
                    instance.wanted.notified().await;
                }
            } else if self.tenants.remove_if_unleased(instance) {
                return LifecycleEvent::Unwanted;
            }
            LifecycleEvent::Wanted
        };
        wait_unless_stopped(instance, wanted).await
    }

    async fn start(&mut self) -> LifecycleEvent {
        let instance = &self.instance;
        tracing::debug!(server = instance.server(), %instance, "starting the instance");
        instance.update_status(|status| status.phase = Phase::Starting);
        self.connect().await
    }

    /// The phase stays `Ready`, with a closed connection, so calls wait for the new one.
    async fn reconnect(&mut self) -> LifecycleEvent {
        let instance = &self.instance;
        tracing::debug!(server = instance.server(), %instance, "reconnecting after a lost session");
        self.runner.drop_lost_session();
        self.connect().await
    }

    async fn connect(&mut self) -> LifecycleEvent {
        let instance = &self.instance;
        let connection = tokio::select! {
            biased;
            () = stop_requested(instance) => return LifecycleEvent::StopRequested,
            started = self.runner.start() => match started {
                Ok(connection) => connection,
                Err(error) => return LifecycleEvent::Failed(error),
            },
        };
        let server = instance.server();
        let revision = connection.revision().as_str();
        if instance.is_primary() {
            tracing::info!(server, revision, "the server is ready");
        } else {
            tracing::debug!(server, %instance, revision, "the instance is ready");
        }
        let listed_version = instance.shared.catalogs.version();
        instance.update_status(|status| status.set_ready(connection, listed_version));
        LifecycleEvent::Started
    }

    async fn serve(&mut self) -> LifecycleEvent {
        tokio::select! {
            biased;
            () = stop_requested(&self.instance) => LifecycleEvent::StopRequested,
            served = self.runner.serve() => match served {
                Ok(()) => LifecycleEvent::Idle,
                Err(error) => LifecycleEvent::Failed(error),
            },
        }
    }

    async fn stop(&mut self, reason: StopReason) -> LifecycleEvent {
        let instance = &self.instance;
        tracing::debug!(server = instance.server(), %instance, ?reason, "stopping the instance");
        self.runner.disconnect().await;
        self.forget_earlier_wants();
        instance.update_status(|status| status.phase = Phase::Asleep);
        self.runner.clean_up().await;
        LifecycleEvent::CleanedUp
    }

    async fn back_off(
        &mut self,
        failure: &Failure,
        earliest_retry: Instant,
        retry_at: Instant,
    ) -> LifecycleEvent {
        self.report(failure, Phase::Failed { earliest_retry });
        let instance = &self.instance;
        let delay = retry_at - Instant::now();
        tracing::debug!(server = instance.server(), %instance, ?delay, "waiting to restart");
        self.runner.clean_up().await;
        let retry_due = async {
            sleep_until(earliest_retry).await;
            timeout_at(retry_at, instance.wanted.notified()).await.ok();
            instance.shared.restarts.fetch_add(1, Relaxed);
            LifecycleEvent::RetryDue
        };
        wait_unless_stopped(instance, retry_due).await
    }

    async fn wait_for_login(&mut self, failure: &Failure) -> LifecycleEvent {
        self.report(failure, Phase::NeedsLogin);
        let instance = &self.instance;
        tracing::debug!(server = instance.server(), %instance, "waiting for a sign-in");
        let client = self.runner.client().cloned();
        self.runner.clean_up().await;
        let signed_in = async {
            if let Some(client) = client {
                client.until_signed_in().await;
            }
            if instance.is_primary() {
                instance.record_fetch(FetchEvent::Requested);
            }
            LifecycleEvent::SignedIn
        };
        wait_unless_stopped(instance, signed_in).await
    }

    /// Logs a failure and publishes it with the new phase.
    fn report(&self, failure: &Failure, phase: Phase) {
        let Failure { stage, error, last_stderr_line } = failure;
        let instance = &self.instance;
        let server = instance.server();
        let start_failed = *stage == FailureStage::Start;
        let mut error = error.clone();
        if start_failed
            && error.culprit != Culprit::Gateway
            && instance.shared.has_process_per_user
            && self.tenants.is_any_ready()
        {
            error.message += SECOND_PROCESS_HINT;
        }
        tracing::debug!(server, %instance, ?stage, %error, "the instance failed");
        // A series of failed starts gets one warning.
        if *stage != FailureStage::Probe && !instance.status.borrow().last_start_failed {
            tracing::warn!(server, stderr = last_stderr_line, "the server failed: {error}");
        }
        if !instance.is_primary() && instance.shared.speaks_stdio() && *stage != FailureStage::Probe
        {
            *instance.shared.last_tenant_error.lock() =
                Some((error.message.clone(), last_stderr_line.clone()));
        }
        self.forget_earlier_wants();
        instance.update_status(|status| {
            status.phase = phase;
            status.failed_starts += u64::from(start_failed);
            status.last_start_failed = start_failed;
            status.last_error = Some(error);
            status.exit_reason.clone_from(last_stderr_line);
            status.progress = None;
        });
        // Last, because it wakes the callers who wait for the lists, and they read the cause.
        if start_failed {
            instance.record_fetch(FetchEvent::GivenUp);
        }
    }

    /// Uses up a stored notification, which would start the instance for a call that is long gone.
    /// Calls that are still waiting notify again when the status changes.
    fn forget_earlier_wants(&self) {
        self.instance.wanted.notified().now_or_never();
    }

    async fn finish(self) {
        let instance = &self.instance;
        if let Some(lister) = &instance.events.lister {
            self.tenants.remove(instance);
            instance.shared.before_catalog_change(0).await;
            if instance.shared.catalogs.remove_own(lister) {
                instance.wake_reconciler();
            }
        }
        tracing::debug!(server = instance.server(), %instance, "the instance has stopped for good");
        instance.update_status(|status| status.phase = Phase::Stopped);
        instance.stopped.cancel();
    }
}

async fn wait_unless_stopped(
    instance: &Instance,
    wait: impl Future<Output = LifecycleEvent>,
) -> LifecycleEvent {
    instance.stop.run_until_cancelled(wait).await.unwrap_or(LifecycleEvent::StopRequested)
}

/// Waits until a stop is requested, and then briefly for a session that is being opened.
async fn stop_requested(instance: &Instance) {
    instance.stop.cancelled().await;
    timeout(OPENING_SESSION_TIMEOUT, instance.opening_session.lock()).await.ok();
}
