//! A gateway inside this process, for `serve` and for the commands that need no daemon.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use futures_util::FutureExt;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::vital::VitalTasks;
use super::{Paths, block_on};
use crate::capacity::Descriptors;
use crate::config::{Loader, Settings};
use crate::dispatch::{Caller, Gateway};
use crate::launch::set_top_file;
use crate::reconcile::{Control, Mode, Reconciler};
use crate::state::State;
use crate::table::{Credential, Scope};

/// A gateway and its control loop. It listens on nothing by itself.
pub struct RunningGateway {
    pub control: Arc<Control>,
    pub gateway: Arc<Gateway>,
    pub vital_tasks: VitalTasks,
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
        // The first load already needs the raised limit on open files.
        Descriptors::claim();
        let state = paths.state()?;
        set_top_file(loader.top_file());
        let reconciler = Reconciler::start(loader, state.clone(), choose_mode)?;
        let control = reconciler.control();
        let context = &control.context;
        let is_daemon = reconciler.mode() == Mode::Daemon;
        // Any other process shares only its sign-ins.
        let records = if is_daemon { control.state.clone() } else { State::in_memory() };
        let gateway = Gateway::new(
            control.table.clone(),
            context.telemetry.clone(),
            context.capacity.clone(),
            control.search.clone(),
            &state,
            records,
            is_daemon,
        );
        let stop_reconciler = CancellationToken::new();
        let vital_tasks = VitalTasks::new(gateway.closing.clone());
        let stopping = stop_on_signals(signals, gateway.closing.clone(), stop_reconciler.clone());
        vital_tasks.watch("the signal handler", tokio::spawn(stopping));
        let reconciler_task =
            vital_tasks.watch("the control loop", reconciler.spawn(stop_reconciler.clone()));
        Ok(Self { control, gateway, vital_tasks, stop_reconciler, reconciler_task })
    }

    /// Starts a gateway, runs a command's `work` until it ends or a signal comes, and stops it.
    pub fn for_command<T>(
        paths: &Paths,
        loader: Loader,
        work: impl AsyncFnOnce(&Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        block_on(async {
            let running = Self::start_with_loader(paths, loader, |_| Ok(Mode::Command))?;
            let closing = running.gateway.closing.clone();
            let until_closed =
                async |running: &Self| closing.run_until_cancelled(work(running)).await;
            running.run(until_closed).await?.context("interrupted")?
        })
    }

    /// Runs `work`, and then stops the gateway. Fails if that or a vital task has panicked.
    pub async fn run<T>(self, work: impl AsyncFnOnce(&Self) -> T) -> anyhow::Result<T> {
        let outcome = AssertUnwindSafe(work(&self)).catch_unwind().await.ok();
        let vital_tasks = self.vital_tasks.clone();
        if outcome.is_none() {
            vital_tasks.report_panic("the main task");
        }
        self.stop().await;
        vital_tasks.check()?;
        outcome.context("interrupted")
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

    /// Stops every server, and then saves the sign-ins, the request log and the spans.
    async fn stop(self) {
        self.gateway.closing.cancel();
        self.stop_reconciler.cancel();
        self.reconciler_task.await.ok();
        self.control.context.outbound.save_sign_ins().await;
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

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct CommandLine {
        #[command(flatten)]
        paths: Paths,
    }

    /// The error of a command that does `work` on a gateway with no servers.
    fn failure(work: impl AsyncFnOnce(&RunningGateway) -> anyhow::Result<()>) -> String {
        let folder = tempfile::tempdir().unwrap();
        let config = folder.path().join("remora.yaml");
        std::fs::write(&config, "servers: []").unwrap();
        let CommandLine { paths } = CommandLine::parse_from([
            "remora".into(),
            format!("--config={}", config.display()),
            format!("--state-dir={}", folder.path().join("state").display()),
        ]);
        RunningGateway::for_command(&paths, paths.loader().unwrap(), work).unwrap_err().to_string()
    }

    #[test]
    fn a_panic_of_a_vital_task_or_of_the_work_itself_ends_the_gateway_with_an_error() {
        let error = failure(async |running| {
            running.vital_tasks.watch("the listener", tokio::spawn(async { panic!("a bug") }));
            std::future::pending().await
        });
        assert!(error.starts_with("the listener panicked"), "{error}");
        assert!(failure(async |_| panic!("a bug")).starts_with("the main task panicked"));
    }
}
