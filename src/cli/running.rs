//! A gateway inside this process, for `serve` and for the commands that need no daemon.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Paths, block_on};
use crate::config::{Loader, Settings};
use crate::dispatch::{Caller, Gateway};
use crate::launch::set_top_file;
use crate::reconcile::{Control, Mode, Reconciler};
use crate::table::{Credential, Scope};

/// How long a command waits for a server's image to be pulled or built. A person at a terminal
/// would rather wait than get half a list.
pub const IMAGE_TIMEOUT: Duration = Duration::from_secs(600);

/// A gateway and its control loop. It listens on nothing by itself.
pub struct RunningGateway {
    pub control: Arc<Control>,
    pub gateway: Arc<Gateway>,
    /// Ends the control loop, which then stops every server.
    stop_reconciler: CancellationToken,
    reconciler_task: JoinHandle<()>,
}

impl RunningGateway {
    /// `choose_mode` is called once the files have been loaded, before any server is started.
    ///
    /// From here on, SIGTERM and SIGINT close the gateway instead of ending the process.
    pub fn start(
        paths: &Paths,
        choose_mode: impl FnOnce(&Settings) -> anyhow::Result<Mode>,
    ) -> anyhow::Result<Self> {
        Self::start_with_loader(paths, paths.loader()?, choose_mode)
    }

    fn start_with_loader(
        paths: &Paths,
        loader: Loader,
        choose_mode: impl FnOnce(&Settings) -> anyhow::Result<Mode>,
    ) -> anyhow::Result<Self> {
        // Before any server is started, so that a signal cannot leave one behind.
        let signals = StopSignals::listen()?;
        let state = paths.state()?;
        set_top_file(loader.top_file());
        let reconciler = Reconciler::start(loader, state.clone(), choose_mode)?;
        let control = reconciler.control();
        let context = &control.context;
        let gateway = Gateway::new(
            control.table.clone(),
            context.telemetry.clone(),
            context.capacity.clone(),
            &state,
        );
        let stop_reconciler = CancellationToken::new();
        tokio::spawn(stop_on_signals(signals, gateway.closing.clone(), stop_reconciler.clone()));
        let reconciler_task = reconciler.spawn(stop_reconciler.clone());
        Ok(Self { control, gateway, stop_reconciler, reconciler_task })
    }

    /// Starts a gateway, runs a command's `work` until it ends or a signal comes, and stops it.
    pub fn for_command<T>(
        paths: &Paths,
        loader: Loader,
        work: impl AsyncFnOnce(&Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        block_on(async {
            let running = Self::start_with_loader(paths, loader, |_| Ok(Mode::Command))?;
            let outcome = running.gateway.closing.run_until_cancelled(work(&running)).await;
            running.stop().await;
            outcome.context("interrupted")?
        })
    }

    /// The user of that name, or else the operator, who runs the process and may use everything.
    pub fn caller(&self, user: Option<String>) -> anyhow::Result<Caller> {
        let credential = match user.as_deref() {
            Some(name) => Credential::User(name.into()),
            None => Credential::Operator,
        };
        Caller::new(&self.control.table, credential, Scope::All)
            .map_err(|_| anyhow!("there is no user {:?}", user.unwrap_or_default()))
    }

    /// Stops every server, and then flushes the request log and the spans.
    pub async fn stop(self) {
        self.gateway.closing.cancel();
        self.stop_reconciler.cancel();
        self.reconciler_task.await.ok();
        let telemetry = self.gateway.telemetry.clone();
        tokio::task::spawn_blocking(move || telemetry.shutdown()).await.ok();
    }
}

/// SIGTERM and SIGINT, which are treated alike.
struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// The first signal closes the gateway to new calls. A second stops the servers at once.
async fn stop_on_signals(
    mut signals: StopSignals,
    close_gateway: CancellationToken,
    stop_reconciler: CancellationToken,
) {
    signals.next().await;
    tracing::info!("stopping once the calls in flight finish");
    close_gateway.cancel();

    signals.next().await;
    tracing::info!("stopping now");
    stop_reconciler.cancel();
}
