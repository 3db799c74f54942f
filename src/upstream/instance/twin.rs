//! An instance's *twin*: a second connection to a legacy server, for the clients without MCP Apps.
//!
//! Such a server hears only once whether its client has Apps. If it does, a tool may leave its work
//! to a page, which the other clients would never show. Only a server that has an app is asked for a twin.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::handle::Instance;
use super::launched::Launched;
use super::lifecycle::{FIRST_RESTART_DELAY, MAX_RESTART_DELAY, REMOTE_RETRY_DELAY, STABLE_AFTER};
use super::status::Phase;
use crate::config::{Isolation, Runtime};
use crate::launch::Endpoint;
use crate::outbound::Client;
use crate::protocol::{Abilities, CallError, Revision};
use crate::upstream::session::{
    Connection, SubscriptionSync, TwinRequest, TwinUse, handshake, until_unhealthy,
};
use crate::upstream::transport::CloseReason;
use crate::util::Backoff;

/// The server has just started once, so there is nothing left for it to download.
const OPEN_TIMEOUT: Duration = Duration::from_secs(20);
/// For a twin that has only been asked for lists. It is longer than a list may take.
const UNUSED_TIMEOUT: Duration = Duration::from_secs(60);
/// How long after the end of its output a process may take to exit, and so to give the cause.
const EXIT_TIMEOUT: Duration = Duration::from_millis(200);
/// Further callers wait for a place.
const MAX_WAITING_REQUESTS: usize = 64;

/// Dropping it closes the twin in the background.
pub struct Twin {
    stop: DropGuard,
    task: JoinHandle<()>,
}

impl Twin {
    /// Opens nothing until `first` is asked for its twin. `None` if it cannot have one.
    pub fn of(first: &Connection, instance: &Arc<Instance>) -> Option<Self> {
        if !first.declares_apps() || !may_connect_twice(instance) {
            return None;
        }
        let (sender, requests) = mpsc::channel(MAX_WAITING_REQUESTS);
        first.twin_requests.set(sender).ok()?;
        let keeper = TwinKeeper {
            instance: instance.clone(),
            client: first.client.clone(),
            revision: first.revision(),
            requests,
            launched: None,
            connection: None,
            backoff: Backoff::new(FIRST_RESTART_DELAY, MAX_RESTART_DELAY),
        };
        let stop = CancellationToken::new();
        Some(Self { task: tokio::spawn(keeper.run(stop.clone())), stop: stop.drop_guard() })
    }

    /// Waits until its process has stopped, or its session has ended.
    pub async fn stop(self) {
        drop(self.stop);
        self.task.await.ok();
    }
}

/// A second session does no harm. A second process may, if the server is meant to run once.
fn may_connect_twice(instance: &Instance) -> bool {
    let job = &instance.shared.job;
    let is_container = matches!(job.launch.runtime, Runtime::Container(_));
    let has_volume = is_container && job.may_write_shared_data();
    !job.launch.speaks_stdio() || (job.launch.isolation != Isolation::Shared && !has_volume)
}

struct TwinKeeper {
    instance: Arc<Instance>,
    /// For a server on HTTP.
    client: Option<Client>,
    revision: Revision,
    requests: mpsc::Receiver<TwinRequest>,
    launched: Option<Launched>,
    connection: Option<Arc<Connection>>,
    backoff: Backoff,
}

impl TwinKeeper {
    async fn run(mut self, stop: CancellationToken) {
        stop.run_until_cancelled(self.open_on_demand()).await;
        self.requests.close();
        Box::pin(self.close()).await;
    }

    /// Returns if the twin cannot be opened the first time. The first connection then serves everybody.
    async fn open_on_demand(&mut self) {
        let (mut has_opened, mut has_failed) = (false, false);
        while let Some(request) = self.requests.recv().await {
            if request.purpose == TwinUse::ListIfOpen {
                continue;
            }
            self.instance.shared.restarts.fetch_add(has_failed.into(), Relaxed);
            // Boxed, so that the task of a twin that is never opened stays small.
            let opened = timeout(OPEN_TIMEOUT, Box::pin(self.open())).await;
            match opened.unwrap_or_else(|_| Err(CallError::unsent("it did not answer"))) {
                Ok(connection) => {
                    has_opened = true;
                    has_failed = Box::pin(self.serve_and_close(&connection, request)).await;
                }
                Err(error) => {
                    drop(request);
                    let problem = format!(
                        "it took no second connection, so it will think that every client has \
                         MCP Apps: {error}"
                    );
                    if !has_opened {
                        self.warn(&problem);
                        return;
                    }
                    has_failed = true;
                    self.report(&problem);
                    Box::pin(self.turn_callers_away()).await;
                }
            }
        }
    }

    /// Returns whether it has failed. Callers then wait out a backoff, as for the first connection.
    async fn serve_and_close(
        &mut self,
        connection: &Arc<Connection>,
        request: TwinRequest,
    ) -> bool {
        let since = Instant::now();
        let served = self.serve(connection, request).await;
        if since.elapsed() > STABLE_AFTER || connection.channel.state.mux.has_answered_a_caller() {
            self.backoff.reset();
        }
        let Err(error) = served else {
            self.close().await;
            return false;
        };
        let exit = match &mut self.launched {
            Some(launched) => launched.explain_exit(&self.instance.shared, EXIT_TIMEOUT).await,
            None => None,
        };
        let cause = exit.unwrap_or(error.message);
        self.report(&format!(
            "its second connection, for clients without MCP Apps, failed: {cause}"
        ));
        self.close().await;
        let delay = self.backoff.next_delay();
        sleep(if self.client.is_some() { delay.min(REMOTE_RETRY_DELAY) } else { delay }).await;
        true
    }

    /// After a failed start, those who wait and those who come during the backoff get the first
    /// connection at once. Or each would wait for a start of their own.
    async fn turn_callers_away(&mut self) {
        self.close().await;
        let dropping = async { while self.requests.recv().await.is_some() {} };
        timeout(self.backoff.next_delay(), dropping).await.ok();
    }

    /// Returns the problem without its secrets.
    fn warn(&self, problem: &str) -> String {
        let shared = &self.instance.shared;
        let warning = shared.mask_line(problem);
        tracing::warn!(server = shared.name(), "{warning}");
        warning
    }

    /// Also shows it as the server's last error, unless the first connection is down too.
    fn report(&self, problem: &str) {
        let (instance, warning) = (&self.instance, self.warn(problem));
        if !instance.is_primary() {
            *instance.shared.last_tenant_error.lock() = Some((warning, None));
            return;
        }
        instance.update_status(|status| {
            if matches!(status.phase, Phase::Ready(_)) {
                status.last_error = Some(CallError::unsent(warning));
                status.exit_reason = None;
            }
        });
    }

    async fn open(&mut self) -> Result<Arc<Connection>, CallError> {
        let instance = &self.instance;
        let mut settings = instance.channel_settings();
        settings.abilities = settings.abilities.without(Abilities::APPS);
        let pinned = Some(self.revision);
        let connection = if let Some(client) = &self.client {
            handshake::over_http(client, &settings, pinned, &instance.opening_session).await?
        } else {
            let (launched, endpoint) = Launched::start(instance).await?;
            self.launched = Some(launched);
            let Endpoint::Pipes { stdin, stdout } = endpoint else {
                return Err(CallError::unsent("it has exited"));
            };
            let skips_probe = true;
            handshake::over_stdio(stdin, stdout, &settings, pinned, skips_probe).await?
        };
        Ok(self.connection.insert(Arc::new(connection)).clone())
    }

    /// Hands the connection out until it is lost. One that has had a call is not closed for being
    /// unused, since the server may remember something of that.
    async fn serve(
        &mut self,
        connection: &Arc<Connection>,
        mut request: TwinRequest,
    ) -> Result<(), CallError> {
        let answering = async {
            let mut has_had_call = false;
            let mut subscriptions = SubscriptionSync::default();
            loop {
                if request.purpose == TwinUse::Call {
                    has_had_call = true;
                    // What the call changes, the first connection may never hear of.
                    subscriptions.mirror(&self.instance.events.subscribers, connection).await;
                }
                request.reply.send(connection.clone()).ok();
                request = tokio::select! {
                    Some(next) = self.requests.recv() => next,
                    () = sleep_until(Instant::now() + UNUSED_TIMEOUT), if !has_had_call => return,
                    else => return,
                };
            }
        };
        tokio::select! {
            biased;
            reason = connection.channel.state.closed() => Err(reason.to_sent_error()),
            error = until_unhealthy(connection) => Err(error),
            () = answering => Ok(()),
        }
    }

    async fn close(&mut self) {
        if let Some(connection) = self.connection.take() {
            let channel = &connection.channel;
            // A session that the server has lost is left to its pending calls, which each get an answer.
            if self.launched.is_some() || !connection.is_closed() {
                channel.state.end(&CloseReason::new("it has stopped"));
                channel.delete_session().await;
            }
        }
        if let Some(launched) = self.launched.take() {
            launched.stop().await;
        }
    }
}
