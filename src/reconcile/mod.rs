//! The control loop: watch the files, plan, apply, swap.

mod files;
mod fleet;
mod pins;
mod plan;
mod status;
mod summary;
mod watch;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use pins::{catalog_of_api, pin_of};
pub use status::{ServerStatus, Status};

use crate::backend::{Api, Backends, Declared, DeclaredTool};
use crate::config::{Bundle, Desired, Faults, Inputs, Loader, Settings};
use crate::launch::Launcher;
use crate::outbound::Outbound;
use crate::review::Plan;
use crate::store::StateFolder;
use crate::table::{Observed, TableHandle, compile};
use crate::telemetry::{self, Telemetry};
use crate::upstream::Context;
use files::Files;
use fleet::Fleet;

/// Its presence in the state folder keeps the gateway from ever being open again.
const SERVED_USERS: &str = "served-users";

/// What kind of process this is.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Daemon,
    /// One of the many that editors start.
    Stdio,
    /// It starts only the servers that it is asked about, and believes no remembered catalog.
    Command,
}

/// What the rest of the program may ask of the loop.
pub struct Control {
    pub current: Arc<TableHandle>,
    pub context: Arc<Context>,
    pub loader: Loader,
    standing: Mutex<status::Standing>,
    requests: mpsc::Sender<oneshot::Sender<()>>,
}

pub struct Reconciler {
    control: Arc<Control>,
    requests: mpsc::Receiver<oneshot::Sender<()>>,
    mode: Mode,
    state: StateFolder,
    files: Files,
    desired: Arc<Desired>,
    generation: u64,
    fleet: Fleet,
    backends: Backends,
    pins: pins::Pins,
    observed: Observed,
}

impl Control {
    /// Has the files read now, and returns once what they say is live.
    pub async fn reload(&self) {
        let (done, is_done) = oneshot::channel();
        if self.requests.send(done).await.is_ok() {
            is_done.await.ok();
        }
    }

    /// What an OpenAPI server's document has yielded so far.
    pub fn api(&self, server: &str) -> Option<Api> {
        self.standing.lock().apis.get(server).cloned()
    }

    /// What `files` would change. Blocks. They come from elsewhere, so they see nothing of this
    /// machine, and the live files are loaded again in the same way.
    pub fn plan(&self, files: Bundle) -> anyhow::Result<Plan> {
        let loader = self.loader.clone().without_environment();
        let live = loader.bundle(&self.last_good(), false);
        let [before, after] = [live, files].map(|bundle| loader.for_bundle(bundle).load().result);
        Plan::between(before?, after?)
    }

    /// What the live configuration was read from.
    pub fn last_good(&self) -> Arc<Inputs> {
        self.standing.lock().inputs.clone()
    }
}

impl Reconciler {
    /// Loads the files, sets up telemetry as they say, and makes the first table.
    pub fn start(
        loader: Loader,
        state: StateFolder,
        mode: impl FnOnce(&Settings) -> anyhow::Result<Mode>,
    ) -> anyhow::Result<Self> {
        let loaded = loader.load();
        let (desired, inputs) = (Arc::new(loaded.result?), Arc::new(loaded.inputs));
        let (settings, mode) = (&desired.settings, mode(&desired.settings)?);
        let telemetry = Telemetry::start(
            &telemetry_settings(settings, mode),
            (mode == Mode::Daemon).then_some(&state),
        );
        let (outbound, wake) = (Outbound::new(&state), Arc::new(Notify::new()));
        let context = Arc::new(Context {
            launcher: Launcher::new(&state, mode == Mode::Daemon),
            outbound: outbound.clone(),
            telemetry,
            memory: (mode != Mode::Command).then(|| state.clone()),
            wake: wake.clone(),
            limits: ArcSwap::from_pointee(settings.limits),
            single_principal: Default::default(),
        });
        let observed =
            Observed { has_served_users: state.path(SERVED_USERS).exists(), ..Observed::default() };
        let (requests, queued) = mpsc::channel(64);
        let control = Control {
            current: Arc::new(TableHandle::new(compile(&desired, &observed, 0))),
            standing: Mutex::new(status::Standing::new(inputs.clone(), settings)),
            context,
            loader,
            requests,
        };
        let mut reconciler = Self {
            fleet: Fleet::new(control.context.clone(), mode),
            control: Arc::new(control),
            requests: queued,
            mode,
            files: Files::new(inputs.clone(), &state),
            state,
            desired: desired.clone(),
            generation: 0,
            backends: Backends::new(outbound, wake),
            pins: pins::Pins::default(),
            observed,
        };
        tracing::info_span!("reconcile", remora.generation = 1)
            .in_scope(|| reconciler.apply(desired, inputs, &loaded.warnings));
        Ok(reconciler)
    }

    pub fn control(&self) -> Arc<Control> {
        self.control.clone()
    }

    /// Runs until `stop`, and then stops every server. It has a thread of its own, because loading
    /// and compiling block.
    pub fn spawn(self, stop: CancellationToken) -> tokio::task::JoinHandle<()> {
        tokio::task::spawn_blocking(move || {
            tokio::runtime::Handle::current().block_on(self.run(stop))
        })
    }

    async fn run(mut self, stop: CancellationToken) {
        let context = self.control.context.clone();
        let mut watcher =
            (self.mode != Mode::Command).then(|| watch::Watcher::new(self.files.seen()));
        loop {
            let changed = async {
                match &mut watcher {
                    Some(watcher) => watcher.changed().await,
                    None => std::future::pending().await,
                }
            };
            let (trigger, asker) = tokio::select! {
                () = stop.cancelled() => break,
                () = context.wake.notified() => { self.pass(); continue }
                trigger = changed => (trigger, None),
                asker = self.requests.recv() => (watch::Trigger::Request, asker),
            };
            if self.reload(trigger, watcher.as_ref()).await {
                watcher.iter_mut().for_each(|watcher| watcher.follow(self.files.seen()));
            }
            asker.map(|done| done.send(()));
        }
        self.fleet.stop().await;
    }

    /// Whether anything was read.
    async fn reload(&mut self, trigger: watch::Trigger, watcher: Option<&watch::Watcher>) -> bool {
        let (control, last_good) = (self.control.clone(), self.control.last_good());
        let is_being_written = || watcher.is_some_and(watch::Watcher::is_being_written);
        let Some(news) =
            self.files.read(trigger, &control.loader, &last_good, is_being_written).await
        else {
            return false;
        };
        let span =
            tracing::info_span!("reconcile", remora.generation = self.generation + 1).entered();
        let faults = news.faults.as_ref().map(Faults::lines).unwrap_or_default();
        let error = Some(faults.join("\n")).filter(|_| !faults.is_empty());
        if error.is_some() {
            telemetry::mark_failed(&span, "the files have faults");
        }
        let before = control.standing.lock().config_error.clone();
        if error != before {
            faults
                .iter()
                .for_each(|fault| tracing::error!("nothing was changed, because of {fault}"));
            if error.is_none() && news.apply.is_none() {
                tracing::info!("the files are as they were before the fault");
            }
        }
        if news.faults.is_some() || news.apply.is_some() {
            control.context.telemetry.reloaded(error.is_none());
        }
        if let Some((desired, inputs, warnings)) = news.apply {
            self.apply(Arc::new(desired), inputs, &warnings);
        }
        let mut standing = control.standing.lock();
        (standing.config_error, standing.faults) = (error, news.faults);
        true
    }

    fn apply(&mut self, desired: Arc<Desired>, inputs: Arc<Inputs>, warnings: &Faults) {
        let (control, settings) = (self.control.clone(), &desired.settings);
        let context = &control.context;
        context.telemetry.reconfigure(&telemetry_settings(settings, self.mode));
        context.limits.store(Arc::new(settings.limits));
        context.launcher.configure(&settings.docker);
        let has_users = !desired.users.is_empty() || settings.oidc.is_some();
        let is_for_many = has_users || settings.anonymous.is_some();
        context.single_principal.store(self.mode != Mode::Daemon || !is_for_many, Relaxed);
        if self.mode == Mode::Daemon && has_users && !self.observed.has_served_users {
            self.observed.has_served_users = true;
            if let Err(error) = self.state.write(SERVED_USERS, b"1\n") {
                tracing::warn!("cannot note in the state folder that users were served: {error}");
            }
        }
        let before = std::mem::replace(&mut self.desired, desired.clone());
        self.generation += 1;
        let changes = self.fleet.want(&desired);
        let mut warnings = warnings.lines();
        warnings.extend(watch::mount_warnings(&inputs));
        self.pass();
        let mut standing = control.standing.lock();
        warnings
            .iter()
            .filter(|it| !standing.warnings.contains(it))
            .for_each(|warning| tracing::warn!("{warning}"));
        standing.update(inputs, warnings, settings);
        let before = Some(&*before).filter(|_| self.generation > 1);
        tracing::info!(
            "generation {} is live: {}",
            self.generation,
            summary::of(before, &desired, &changes)
        );
    }

    /// Acts on what is wanted and what runs, and swaps the table if that changes it.
    fn pass(&mut self) {
        self.fleet.converge();
        let (mut sources, mut declared) =
            (self.fleet.sources(), self.backends.observe(&self.desired));
        self.pins.hold(&self.desired, &mut sources, &mut declared);
        let is_same_source = |(a, b): ((_, &crate::table::Source), (_, &crate::table::Source))| {
            let upstream =
                |source: &crate::table::Source| source.upstream.as_ref().map(Arc::as_ptr);
            a.0 == b.0
                && upstream(a.1) == upstream(b.1)
                && a.1.catalogs.version == b.1.catalogs.version
        };
        let is_current = self.control.current.load().generation == self.generation
            && sources.len() == self.observed.sources.len()
            && sources.iter().zip(&self.observed.sources).all(is_same_source)
            && offers(&declared).eq(offers(&self.observed.declared));
        self.observed.pending_since =
            declared.pending.then(|| self.observed.pending_since.unwrap_or_else(Instant::now));
        (self.observed.sources, self.observed.declared) = (sources, declared);
        let table = (!is_current).then(|| compile(&self.desired, &self.observed, self.generation));
        let mut standing = self.control.standing.lock();
        (standing.successors, standing.apis) =
            (self.fleet.successors(), self.observed.declared.apis.clone());
        standing.drift.clone_from(&self.pins.drift);
        self.control.current.publish(table);
        self.fleet.drain();
    }
}

/// All of `declared` that a table depends on. `None` stands for what is still to come.
fn offers(declared: &Declared) -> impl Iterator<Item = Option<*const DeclaredTool>> {
    let lists = declared.apis.values().map(|api| (&api.tools, api.pending));
    lists.chain([(&declared.tools, declared.pending)]).flat_map(|(tools, pending)| {
        tools.iter().map(|tool| Some(Arc::as_ptr(tool))).chain(pending.then_some(None))
    })
}

fn telemetry_settings(
    Settings { log, telemetry, .. }: &Settings,
    mode: Mode,
) -> telemetry::Settings {
    // A command's own output is its answer.
    let is_quiet = mode == Mode::Command && log.level == tracing::Level::INFO;
    telemetry::Settings {
        level: if is_quiet { tracing::Level::WARN } else { log.level },
        json: log.json,
        retention: log.retention,
        max_size: log.max_size,
        arguments: log.arguments,
        otlp_endpoint: telemetry.otlp_endpoint.clone(),
        sample_ratio: telemetry.sample_ratio,
    }
}
