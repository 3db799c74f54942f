//! The loop that brings the upstreams and the table in line with the files.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::accounts::{AccountKeeper, temporary_account_warnings};
use super::admin_keys::admin_key_warning;
use super::catalog_warnings::log_new_catalog_warnings;
use super::compare::{only_adds, same_source, same_sources, same_tools};
use super::context::{apply_settings, carry_sign_ins, new_context, open_state};
use super::control::{Control, ReloadRequest, RestartRequest};
use super::copies::{CopyKeeper, first_config};
use super::files::{ConfigFiles, LoadedConfig, ReadOutcome, Reader};
use super::fleet::Fleet;
use super::history::History;
use super::loop_state::LoopState;
use super::mode::Mode;
use super::mounts::mount_warnings;
use super::pins::PinEnforcer;
use super::replica::Replica;
use super::summary::summarize;
use super::unmatched::UnmatchedChecker;
use super::watch::{Trigger, Watcher};
use crate::backend::{Backends, OpenApiTools};
use crate::config::{Desired, Faults, Inputs, Loader, Settings, Transport};
use crate::outbound::valkey_endpoint;
use crate::state::Membership;
use crate::store::StateFolder;
use crate::table::{CatalogSource, Observed, Table, TableHandle, UpstreamId, compile};
use crate::telemetry;

const MAX_QUEUED_REQUESTS: usize = 64;
/// The most time between two whole passes, which make up for any event that was missed.
const WHOLE_PASS_INTERVAL: Duration = Duration::from_secs(60);

/// The control loop, and everything that only the loop touches.
pub struct Reconciler {
    control: Arc<Control>,
    reload_requests: mpsc::Receiver<ReloadRequest>,
    restart_requests: mpsc::Receiver<RestartRequest>,
    mode: Mode,
    history: History,
    files: ConfigFiles,
    /// Only in a daemon.
    accounts: Option<AccountKeeper>,
    /// Only in a daemon.
    copies: Option<CopyKeeper>,
    /// Only in a daemon with `shared_state`.
    replica: Option<Replica>,
    /// The live configuration.
    desired: Arc<Desired>,
    /// How many configurations have been applied since the start.
    generation: u64,
    /// What the files said at the start. A change needs a restart.
    fixed_at_start: (Transport, SocketAddr, Option<String>),
    fleet: Fleet,
    backends: Backends,
    backend_changed: Arc<Notify>,
    pins: PinEnforcer,
    unmatched: UnmatchedChecker,
    /// What the servers offered in the last pass, before the pins were enforced.
    offered: BTreeMap<UpstreamId, CatalogSource>,
    /// The same for the OpenAPI servers.
    offered_apis: BTreeMap<String, OpenApiTools>,
    /// What the servers and backends offered in the last pass, after the pins were enforced.
    observed: Observed,
    whole_pass_due: Instant,
}

impl Reconciler {
    /// Loads the files, sets up telemetry as they say, and publishes the first table.
    ///
    /// `choose_mode` is called once the files have been loaded, before any server is started. If
    /// they have faults, a daemon starts on the last ones that it applied.
    pub fn start(
        loader: Loader,
        state: StateFolder,
        choose_mode: impl FnOnce(&Settings) -> anyhow::Result<Mode>,
    ) -> anyhow::Result<Self> {
        let (mut config, rejected) = first_config(&loader, &state)?;
        let settings = &config.desired.settings;
        let mode = choose_mode(settings)?;
        if mode != Mode::Daemon
            && let Some(rejected) = rejected
        {
            return Err(rejected.faults.into());
        }
        let records = open_state(settings, mode, &state)?;
        let context = Arc::new(new_context(settings, mode, &state, &records));
        let membership =
            if mode == Mode::Daemon { Membership::new(&records, &state) } else { None };
        let replica = membership.map(|membership| Replica::new(membership, &loader));
        records.connect();
        if mode == Mode::Stdio && records.is_shared() {
            carry_sign_ins(&records, &state, &loader);
        }
        if replica.as_ref().is_some_and(|it| !it.latest_files.is_latest(&config.desired.hash))
            && let Some(rejected) = rejected
        {
            tracing::error!(
                "the last files that were applied here are not known to be the fleet's latest"
            );
            return Err(rejected.faults.into());
        }
        let observed =
            Observed { has_served_users: config.desired.has_served_users, ..Observed::default() };
        let mut accounts = None;
        let mut copies = None;
        if mode == Mode::Daemon {
            copies = Some(CopyKeeper::new(&state, &loader));
            accounts = Some(AccountKeeper::new(&state, &loader, observed.has_served_users));
            // A file that cannot be used is watched, so that mending it needs no restart.
            if config.desired.accounts.fault().is_none() {
                config.inputs = Arc::new(Loader::without_accounts_file(&config.inputs, &state));
            }
        }
        let history = History::new(state, loader.clone());
        let (request_sender, request_receiver) = mpsc::channel(MAX_QUEUED_REQUESTS);
        let (restart_sender, restart_receiver) = mpsc::channel(MAX_QUEUED_REQUESTS);
        let control = Control {
            // Generation 0 has no upstreams. It is replaced below, before anybody can see it.
            table: Arc::new(TableHandle::new(compile(&config.desired, &observed, 0))),
            context: context.clone(),
            loader,
            state: records,
            search: Arc::default(),
            loop_state: Mutex::new(LoopState::new(config.inputs.clone())),
            reload_requests: request_sender,
            restart_requests: restart_sender,
        };
        let backend_changed = Arc::new(Notify::new());
        let mut reconciler = Self {
            control: Arc::new(control),
            reload_requests: request_receiver,
            restart_requests: restart_receiver,
            mode,
            files: ConfigFiles::default(),
            accounts,
            copies,
            replica,
            history,
            desired: config.desired.clone(),
            generation: 0,
            fixed_at_start: settings.fixed_at_start(),
            backends: Backends::new(context.outbound.clone(), backend_changed.clone())
                .saving_documents_in(context.catalog_folder.as_ref()),
            backend_changed,
            fleet: Fleet::new(context, mode),
            pins: PinEnforcer::default(),
            unmatched: UnmatchedChecker::default(),
            offered: BTreeMap::new(),
            offered_apis: BTreeMap::new(),
            observed,
            whole_pass_due: Instant::now(),
        };
        tracing::info_span!("reconcile", remora.generation = 1)
            .in_scope(|| reconciler.apply(config));
        if let Some(rejected) = rejected {
            tracing::warn!("the files have faults, so the last ones that were applied are served");
            reconciler.act_on(ReadOutcome { config: None, faults: Some(rejected.faults.clone()) });
            reconciler.files.rejected = Some(rejected);
        }
        Ok(reconciler)
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn control(&self) -> Arc<Control> {
        self.control.clone()
    }

    /// Runs the loop until `stop` is cancelled or it panics, and then stops every server.
    ///
    /// The loop has a thread of its own, because loading and compiling block.
    pub fn spawn(mut self, stop: CancellationToken) -> JoinHandle<()> {
        tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Handle::current();
            let ran = catch_unwind(AssertUnwindSafe(|| runtime.block_on(self.run(stop))));
            tracing::debug!("stopping every server, because the gateway is stopping");
            runtime.block_on(self.fleet.stop());
            if let Some(replica) = &self.replica {
                replica.membership.save();
            }
            if let Err(panic) = ran {
                resume_unwind(panic);
            }
        })
    }

    async fn run(&mut self, stop: CancellationToken) {
        let server_changed = self.control.context.changes.wake_loop.clone();
        let mut watcher = match self.mode {
            Mode::Daemon | Mode::Stdio => {
                Some(Watcher::new(self.files.last_read(&self.control.last_good())))
            }
            Mode::Command => None,
        };
        loop {
            tokio::select! {
                () = stop.cancelled() => break,
                () = server_changed.notified() => {
                    tracing::debug!("reconciling, because a server's state or catalog changed");
                    self.reconcile_changes();
                }
                () = self.backend_changed.notified() => {
                    tracing::debug!("reconciling, because a backend's tools changed");
                    self.reconcile();
                }
                () = sleep_until(self.whole_pass_due) => self.reconcile(),
                () = until_due(self.replica.as_mut()) => self.apply_again(),
                trigger = next_trigger(watcher.as_mut()) => {
                    self.reload(trigger, watcher.as_mut()).await;
                    self.retry_copies();
                }
                Some(request) = self.reload_requests.recv() => {
                    self.answer(request, watcher.as_mut()).await;
                }
                Some(request) = self.restart_requests.recv() => self.restart(request),
            }
            // The watcher's poll brings the loop here every few seconds.
            if let Some(keeper) = &mut self.accounts
                && keeper.take_due_erasure(Timestamp::now())
            {
                self.apply_again();
            }
        }
        self.retry_copies();
    }

    async fn answer(&mut self, request: ReloadRequest, watcher: Option<&mut Watcher>) {
        let change = self.accounts.as_ref().zip(request.account_change);
        let changed = change
            .map(|(keeper, (user, change))| keeper.change(&user, &change, self.replica.as_ref()));
        let generation = self.generation;
        self.reload(Trigger::Request, watcher).await;
        let is_unapplied = matches!(changed, Some(Ok(()))) && self.generation == generation;
        if is_unapplied || self.replica.as_mut().is_some_and(Replica::is_due) {
            self.apply_again();
        }
        request.done.send(changed.unwrap_or(Ok(()))).ok();
    }

    fn restart(&mut self, RestartRequest { server, user, done }: RestartRequest) {
        self.fleet.mark_for_restart(&server, user.as_deref());
        self.backends.forget_document(&server);
        self.reconcile();
        done.send(()).ok();
    }

    /// Applies the last good files once more, for a change to the accounts or to users' secrets.
    fn apply_again(&mut self) {
        match LoadedConfig::new(self.control.loader.reload_managed(&self.control.last_good())) {
            Ok(config) => self.apply(config),
            Err(faults) => tracing::error!("the last good files no longer load: {faults}"),
        }
    }

    /// Loads the files if they have changed, and acts on the result.
    async fn reload(&mut self, trigger: Trigger, watcher: Option<&mut Watcher>) {
        let is_being_written = |path: &Path, since| {
            watcher.as_deref().is_some_and(|watcher| watcher.is_being_written(path, since))
        };
        let reader = Reader {
            loader: &self.control.loader,
            live: &self.control.last_good(),
            is_being_written: &is_being_written,
        };
        if let Some(outcome) = self.files.read(trigger, &reader).await {
            self.act_on(outcome);
            if let Some(watcher) = watcher {
                // The files may include other files than before.
                watcher.watch(self.files.last_read(&self.control.last_good()));
            }
        }
        self.update_passing_warnings();
        // A new checkout changes a server's folder even if it changes none of the files.
        if self.fleet.notice_lost_folders() {
            self.reconcile();
        }
    }

    fn retry_copies(&mut self) {
        if let Some(copies) = &mut self.copies {
            copies.retry(&self.control.last_good());
        }
        self.update_passing_warnings();
    }

    /// Shows what the loop is waiting for or will try again, and logs it when it is new.
    fn update_passing_warnings(&self) {
        let mut warnings = Vec::from_iter(self.files.wait.warning());
        if let Some(copies) = &self.copies {
            warnings.extend_from_slice(copies.warnings());
        }
        warnings.extend(self.replica.as_ref().and_then(|replica| replica.warning.clone()));
        let mut loop_state = self.control.loop_state.lock();
        for warning in &warnings {
            if !loop_state.passing_warnings.contains(warning) {
                tracing::warn!("{warning}");
            }
        }
        loop_state.passing_warnings = warnings;
    }

    /// Reports the faults that a read found, and applies the configuration that it yielded.
    fn act_on(&mut self, ReadOutcome { config, faults }: ReadOutcome) {
        let span =
            tracing::info_span!("reconcile", remora.generation = self.generation + 1).entered();
        let fault_lines = faults.as_ref().map(Faults::lines).unwrap_or_default();
        let config_error = if fault_lines.is_empty() { None } else { Some(fault_lines.join("\n")) };
        if config_error.is_some() {
            telemetry::mark_failed(&span, "the files have faults");
        }

        // The same faults are logged once, however often the files are saved.
        let has_error_changed = config_error != self.control.loop_state.lock().config_error;
        if has_error_changed {
            for fault in &fault_lines {
                tracing::error!("nothing was changed, because of {fault}");
            }
            if config_error.is_none() && config.is_none() {
                tracing::info!("the files are as they were before the fault");
            }
        }
        if faults.is_some() || config.is_some() {
            self.control.context.telemetry.count_reload(config_error.is_none());
        }

        if let Some(config) = config {
            self.apply(config);
        }
        let mut loop_state = self.control.loop_state.lock();
        loop_state.config_error = config_error;
        loop_state.faults = faults;
    }

    /// Makes a configuration live, as the next generation.
    fn apply(&mut self, config: LoadedConfig) {
        self.follow_valkey(&config.desired.settings);
        let LoadedConfig { desired, inputs, warnings } = match &mut self.replica {
            Some(replica) => replica.agree(config),
            None => config,
        };
        // Before anything below edits `managed.yaml`.
        self.control.loader.remember_managed(&desired, &inputs);
        self.control.loader.remember_certificate(&desired);
        // Early, so that no account is served that a crash would make the gateway forget.
        let account_warnings =
            self.accounts.as_mut().map(|keeper| keeper.record(&desired, &inputs));
        apply_settings(&self.control.context, &desired, self.mode);
        if self.mode == Mode::Daemon {
            self.observed.has_served_users = self.history.record_users(&desired);
            self.history.update_managed_file(&desired, &inputs);
        }
        // Before the swap, so that no crash leaves a copy with a key that has been refused.
        if let Some(copies) = &mut self.copies {
            copies.save(&inputs);
        }
        let previous = std::mem::replace(&mut self.desired, desired);
        self.generation += 1;
        let changes = self.fleet.set_desired(&self.desired);
        let mut warnings = warnings.lines();
        warnings.extend(mount_warnings(&inputs));
        warnings.extend(temporary_account_warnings(&self.desired));
        warnings.extend(admin_key_warning(&self.desired));
        warnings.extend(self.desired.given_secrets_fault.clone());
        warnings.extend(account_warnings.into_iter().flatten());
        self.reconcile();
        if let Some(replica) = &self.replica {
            replica.on_applied();
        }
        self.control.context.outbound.hiders().forget_unused();
        self.record_applied(inputs.clone(), warnings);
        self.update_passing_warnings();
        if self.mode != Mode::Command {
            self.history.record_origin(&inputs);
        }

        let previous = if self.generation > 1 { Some(&*previous) } else { None };
        let summary = summarize(previous, &self.desired, &changes);
        tracing::info!("generation {} is live: {summary}", self.generation);
    }

    /// A new address, password or certificate needs no restart.
    fn follow_valkey(&self, settings: &Settings) {
        if settings.shared_state != self.desired.settings.shared_state
            && let Some(Ok(shared)) = &settings.shared_state
            && self.fixed_at_start.2.as_ref() == Some(&shared.prefix)
        {
            match valkey_endpoint(shared) {
                Ok(endpoint) => self.control.state.move_to(endpoint),
                Err(error) => tracing::warn!("the new `shared_state` cannot be used: {error:#}"),
            }
        }
    }

    /// Records what the live configuration was loaded from, and logs the warnings that are new.
    fn record_applied(&self, inputs: Arc<Inputs>, warnings: Vec<String>) {
        let restart_needed = self.desired.settings.fixed_at_start() != self.fixed_at_start;

        let mut loop_state = self.control.loop_state.lock();
        let known: HashSet<_> = loop_state.warnings.iter().collect();
        for warning in &warnings {
            if !known.contains(warning) {
                tracing::warn!("{warning}");
            }
        }
        if restart_needed && !loop_state.restart_needed {
            tracing::warn!(
                "a new transport, listen address or shared state takes effect at the next restart"
            );
        }
        loop_state.last_good = inputs;
        loop_state.warnings = warnings;
        loop_state.restart_needed = restart_needed;
    }

    /// A whole pass: starts and replaces upstreams, swaps the table if it is out of date, and then
    /// stops the upstreams that it no longer routes to. A pass with nothing to do is harmless.
    fn reconcile(&mut self) {
        self.whole_pass_due = Instant::now() + WHOLE_PASS_INTERVAL;
        self.fleet.add_jobs_of_new_users();
        let ids = self.fleet.ids();
        self.fleet.converge(&ids);
        self.fleet.retain_accounts(&ids, &self.desired.accounts);
        let has_offer_changed = self.observe();
        let is_new_generation = self.control.table.load().generation != self.generation;
        let table =
            if has_offer_changed || is_new_generation { Some(self.compile_table()) } else { None };
        self.publish(table);
        self.fleet.start_draining();
    }

    /// A pass over only the upstreams that have changed, and those of users who have shown up. It
    /// becomes a whole pass if what they offer now bears on other users' part of the table.
    fn reconcile_changes(&mut self) {
        let mut changes = self.control.context.changes.take();
        changes.extend(self.fleet.add_jobs_of_new_users());
        // What concerns one user may be an instance of theirs in the shared upstream.
        let shared_ids = changes.iter().map(|(server, _)| (server.clone(), None));
        let ids = changes.iter().cloned().chain(shared_ids).collect();
        self.fleet.converge(&ids);
        self.fleet.retain_accounts(&ids, &self.desired.accounts);

        let Some(added) = self.observe_additions(&ids) else { return self.reconcile() };
        let mut table = None;
        if !added.is_empty() {
            table = self.control.table.load().with_user_sources(&added);
            if table.is_none() {
                return self.reconcile();
            }
            self.observed.sources.extend(added);
        }
        let mut loop_state = self.control.loop_state.lock();
        loop_state.drift.clone_from(self.pins.drift());
        if changes.iter().any(|(_, user)| user.is_none()) {
            self.control.table.publish(table);
        } else {
            self.control.table.publish_to(changes.iter().flat_map(|(_, user)| user), table);
        }
    }

    /// Those sources of `ids` that have changed, after the pins were enforced. `None` unless each
    /// is one user's, and only adds lists that have been checked before.
    fn observe_additions(
        &mut self,
        ids: &BTreeSet<UpstreamId>,
    ) -> Option<Vec<(UpstreamId, CatalogSource)>> {
        let mut added = Vec::new();
        for id @ (server, user) in ids {
            let mut source = match (self.fleet.source(id), self.offered.get(id)) {
                (None, None) => continue,
                (Some(new), Some(old)) if same_source(&new, old) => continue,
                (Some(new), old) if old.is_none_or(|old| only_adds(&new, old)) => new,
                _ => return None,
            };
            if user.is_none() || !self.unmatched.has_seen(server, &source) {
                return None;
            }
            self.offered.insert(id.clone(), source.clone());
            let hiders = self.control.context.outbound.hiders();
            self.pins.enforce_on_added(self.desired.server(server)?, &mut source, hiders);
            added.push((id.clone(), source));
        }
        Some(added)
    }

    /// Collects what the servers and backends offer, and returns whether that has changed.
    fn observe(&mut self) -> bool {
        self.offered = self.fleet.sources();
        let mut sources = self.offered.clone();
        let mut declared = self.backends.observe(&self.desired);
        self.unmatched.check(&self.desired, &sources, &declared);
        let hiders = self.control.context.outbound.hiders();
        self.offered_apis = declared.apis.clone();
        self.pins.enforce(&self.desired, &mut sources, &mut declared, hiders);
        let drift = self.pins.drift().iter();
        let withheld =
            drift.map(|(server, drift)| (server.clone(), drift.withheld.clone())).collect();
        let is_unchanged = withheld == self.observed.withheld
            && same_sources(&sources, &self.observed.sources)
            && same_tools(&declared, &self.observed.declared);

        if declared.pending {
            self.observed.pending_since.get_or_insert_with(Instant::now);
        } else {
            self.observed.pending_since = None;
        }
        self.observed.active_users = Some(self.fleet.active_users());
        self.observed.sources = sources;
        self.observed.declared = declared;
        self.observed.withheld = withheld;
        !is_unchanged
    }

    fn compile_table(&self) -> Table {
        let started = Instant::now();
        let table = compile(&self.desired, &self.observed, self.generation);
        tracing::debug!(
            generation = self.generation,
            servers = table.groups.len(),
            entries = table.entries.len(),
            users = self.desired.users.len(),
            elapsed = ?started.elapsed(),
            "compiled a table"
        );
        // A command prints them itself.
        if self.mode != Mode::Command {
            log_new_catalog_warnings(&table, &self.control.table.load());
        }
        table
    }

    /// Publishes the result of a pass. Without a new table, this still wakes those who wait for a
    /// server's state to change.
    fn publish(&self, table: Option<Table>) {
        let is_swap = table.is_some();
        let mut loop_state = self.control.loop_state.lock();
        loop_state.successors = self.fleet.successors();
        loop_state.apis = self.offered_apis.clone();
        loop_state.drift.clone_from(self.pins.drift());
        loop_state.unmatched = self.unmatched.found().clone();
        self.control.table.publish(table);
        drop(loop_state);
        if is_swap {
            tracing::debug!(generation = self.generation, "swapped the table");
        }
    }
}

/// Never returns in a process that does not watch the files.
async fn next_trigger(watcher: Option<&mut Watcher>) -> Trigger {
    match watcher {
        Some(watcher) => watcher.next_trigger().await,
        None => std::future::pending().await,
    }
}

/// Never returns in a process that is no replica.
async fn until_due(replica: Option<&mut Replica>) {
    match replica {
        Some(replica) => replica.until_due().await,
        None => std::future::pending().await,
    }
}
