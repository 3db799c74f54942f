//! A gateway inside this process, for `serve` and for the commands that work straight from the file.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Paths;
use crate::config::{Loader, Settings};
use crate::dispatch::{Caller, Gateway};
use crate::reconcile::{Control, Mode, Reconciler};
use crate::table::{Credential, Scope};

/// A person at a terminal would rather wait for a pull than get half a list.
pub const COMMAND_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Running {
    pub control: Arc<Control>,
    pub gateway: Arc<Gateway>,
    stop: CancellationToken,
    reconciling: JoinHandle<()>,
}

impl Running {
    /// `mode` is asked once the files have been read. SIGTERM and SIGINT close the gateway.
    pub fn start(
        paths: &Paths,
        mode: impl FnOnce(&Settings) -> anyhow::Result<Mode>,
    ) -> anyhow::Result<Self> {
        Self::start_with(paths, paths.loader()?, mode)
    }

    fn start_with(
        paths: &Paths,
        loader: Loader,
        mode: impl FnOnce(&Settings) -> anyhow::Result<Mode>,
    ) -> anyhow::Result<Self> {
        let (mut term, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let state = paths.state()?;
        let reconciler = Reconciler::start(loader, state.clone(), mode)?;
        let (control, stop) = (reconciler.control(), CancellationToken::new());
        let gateway =
            Gateway::new(control.current.clone(), control.context.telemetry.clone(), &state);
        let (closing, hurry) = (gateway.closing.clone(), stop.clone());
        tokio::spawn(async move {
            for (token, words) in
                [(closing, "stopping once the calls in flight finish"), (hurry, "stopping now")]
            {
                tokio::select! { _ = term.recv() => {}, _ = interrupt.recv() => {} }
                tracing::info!("{words}");
                token.cancel();
            }
        });
        Ok(Self { control, gateway, reconciling: reconciler.spawn(stop.clone()), stop })
    }

    /// Runs a command's `work`, unless a signal comes first, and stops what it started.
    pub fn for_command<T>(
        paths: &Paths,
        work: impl AsyncFnOnce(&Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        Self::with_loader(paths, paths.loader()?, work)
    }

    pub fn with_loader<T>(
        paths: &Paths,
        loader: Loader,
        work: impl AsyncFnOnce(&Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        super::block_on(async {
            let running = Self::start_with(paths, loader, |_| Ok(Mode::Command))?;
            let outcome = running.gateway.closing.run_until_cancelled(work(&running)).await;
            running.stop().await;
            outcome.context("interrupted")?
        })
    }

    /// The user of that name, or else whoever runs the process, who may use everything.
    pub fn caller(&self, user: Option<String>) -> anyhow::Result<Caller> {
        let credential =
            user.as_deref().map_or(Credential::Operator, |name| Credential::User(name.into()));
        Caller::new(&self.control.current, credential, Scope::All)
            .map_err(|_| anyhow!("there is no user {:?}", user.unwrap_or_default()))
    }

    pub async fn stop(self) {
        self.gateway.closing.cancel();
        self.stop.cancel();
        self.reconciling.await.ok();
        let telemetry = self.gateway.telemetry.clone();
        tokio::task::spawn_blocking(move || telemetry.shutdown()).await.ok();
    }
}
