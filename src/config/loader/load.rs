//! [`Loader`]: the options of a load, and its steps in order.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use rustls::sign::CertifiedKey;

use super::include::{read_files, read_recipients};
use crate::config::accounts::{ACCOUNTS_FILE, Accounts};
use crate::config::build;
use crate::config::context::{Decryptor, Load};
use crate::config::desired::Desired;
use crate::config::diagnostics::{Faults, Rendered, render};
use crate::config::format::{MANAGED_COPY, MANAGED_FILE, empty_managed_text};
use crate::config::given::GivenSecrets;
use crate::config::lock::Pin;
use crate::config::source::{Bundle, Disk, FileTree, Inputs, ReadError, Recorder, Snapshot};
use crate::secret::PublicKey;
use crate::state::State;
use crate::store::StateFolder;

#[derive(Clone)]
pub struct Loader {
    top_file: PathBuf,
    /// Stands for the top file's text.
    top_draft: Option<Arc<str>>,
    tree: Arc<dyn FileTree>,
    /// Where `managed.yaml` and the key are. `None` leaves `managed.yaml` out.
    state: Option<StateFolder>,
    /// In the state folder. Clones share it.
    given_secrets: Option<Arc<GivenSecrets>>,
    /// Set in a daemon, whose own accounts count and not the file's. Clones share it.
    live_accounts: Arc<ArcSwapOption<Accounts>>,
    /// The last good `managed.yaml` that this process has applied or written. Clones share it.
    good_managed: Arc<Mutex<Option<Arc<str>>>>,
    /// The listener's certificate in what this process has applied last. Clones share it.
    good_certificate: Arc<ArcSwapOption<CertifiedKey>>,
    is_offline: bool,
    sees_environment: bool,
    uses_lock: bool,
    package_pins: Arc<BTreeMap<String, Arc<Pin>>>,
    /// Who had everything in a `managed.yaml` of version 1, by the first load fit to serve.
    /// It is kept so that deleting a role grants nothing, even while the file cannot be rewritten.
    had_everything: Arc<OnceLock<BTreeSet<String>>>,
}

pub struct Loaded {
    pub result: Result<Desired, Faults>,
    /// Warnings and notes.
    pub warnings: Faults,
    pub inputs: Inputs,
}

impl Loader {
    /// Loads for serving: with `managed.yaml`, and with every secret.
    pub fn new(top_file: &Path, state: &StateFolder) -> Self {
        Self { is_offline: false, ..Self::offline(top_file).with_managed(state) }
    }

    /// Loads for inspection, never for serving. It decrypts nothing, and leaves a reference that
    /// finds nothing as it is written instead of disabling what needs it.
    pub fn offline(top_file: &Path) -> Self {
        Self {
            top_file: std::path::absolute(top_file).unwrap_or_else(|_| top_file.into()),
            top_draft: None,
            tree: Arc::new(Disk),
            state: None,
            given_secrets: None,
            live_accounts: Arc::default(),
            good_managed: Arc::default(),
            good_certificate: Arc::default(),
            is_offline: true,
            sees_environment: true,
            uses_lock: true,
            package_pins: Arc::default(),
            had_everything: Arc::default(),
        }
    }

    pub fn with_managed(self, state: &StateFolder) -> Self {
        let given_secrets = Some(Arc::new(GivenSecrets::new(state)));
        Self { state: Some(state.clone()), given_secrets, ..self }
    }

    /// Ignores the lockfile, to find out what the servers are like without it. Of
    /// `package_pins`, only the versions of packages apply.
    pub fn without_lock(self, package_pins: BTreeMap<String, Arc<Pin>>) -> Self {
        Self { uses_lock: false, package_pins: Arc::new(package_pins), ..self }
    }

    /// Loads as if the top file had this text, to try an edit before it is saved.
    pub fn with_top_draft(self, text: &str) -> Self {
        Self { top_draft: Some(text.trim_start_matches('\u{feff}').into()), ..self }
    }

    /// For files that come from elsewhere, which must not read this process's variables.
    pub fn without_environment(self) -> Self {
        Self { sees_environment: false, ..self }
    }

    /// Copies the files that a load of this loader read.
    pub fn bundle(&self, inputs: &Inputs, with_secrets: bool) -> Bundle {
        inputs.bundle(&self.top_file, with_secrets)
    }

    /// An offline loader of `bundle`, as if that were in this configuration's folder.
    pub fn for_bundle(&self, bundle: Bundle) -> Self {
        let top_file = self.top_file.with_file_name(bundle.top.file_name().unwrap_or_default());
        let tree = Arc::new(bundle.mount(top_file.parent().unwrap_or(&top_file)));
        Self { top_file, tree, is_offline: true, ..self.clone() }
    }

    /// Always absolute.
    pub fn top_file(&self) -> &Path {
        &self.top_file
    }

    /// The top file's text, as a load would read it. `None` if it cannot be read.
    pub fn top_text(&self) -> Option<Arc<str>> {
        Recorder::new(self.tree.clone()).read(&self.top_file).ok()
    }

    /// The top file's `recipients`, which are none if there is no such file.
    ///
    /// Nothing else is read, because a file may well be faulty until its new secret is filled in.
    pub fn recipients(&self) -> Result<Vec<PublicKey>, Faults> {
        let recorder = Recorder::new(self.tree.clone());
        let text = match recorder.read(&self.top_file) {
            Ok(text) => text,
            Err(error) if error.kind == ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) => return Err(self.unreadable_top_file(&error)),
        };
        let mut load = Load::new(recorder, None, self.sees_environment);
        let recipients = read_recipients(&mut load, &self.top_file, text);
        let Rendered { errors, .. } = render(load.report, &load.files);
        if errors.is_empty() { Ok(recipients.unwrap_or_default()) } else { Err(errors) }
    }

    /// Blocks while it reads.
    pub fn load(&self) -> Loaded {
        self.run(Recorder::new(self.tree.clone()), None)
    }

    /// Like `load`, for a process that is serving what was loaded from `live`.
    pub fn reload(&self, live: &Inputs) -> Loaded {
        self.reject_failed_reads(self.load(), live)
    }

    /// Like `reload`, but takes each file that is in `files` from there.
    pub fn replay(&self, files: Inputs, live: &Inputs) -> Loaded {
        self.reject_failed_reads(self.run(Recorder::replaying(files), None), live)
    }

    /// Loads the files as an earlier load saw them, with `managed.yaml` as it is on the disk.
    pub fn reload_managed(&self, last_good: &Inputs) -> Loaded {
        self.replay(last_good.refreshed(), last_good)
    }

    /// Like `reload_managed`, with this text for `managed.yaml`.
    pub(in crate::config) fn load_draft(&self, last_good: &Inputs, managed_draft: &str) -> Loaded {
        let loaded = self.run(Recorder::replaying(last_good.refreshed()), Some(managed_draft));
        self.reject_failed_reads(loaded, last_good)
    }

    /// `None` if the snapshot is not one of this configuration.
    pub fn load_snapshot(&self, snapshot: Snapshot) -> Option<Loaded> {
        Some(self.run(Recorder::replaying(snapshot.into_inputs(&self.top_file)?), None))
    }

    /// Notes the `managed.yaml` of a load that is being applied, for later ones to fall back on.
    pub fn remember_managed(&self, desired: &Desired, inputs: &Inputs) {
        let Some(state) = &self.state else { return };
        match desired.managed_file_fault() {
            None => match inputs.text_of(&state.path(MANAGED_FILE)) {
                Some(text) => self.set_good_managed(text.into()),
                None => self.set_good_managed(empty_managed_text().into()),
            },
            Some(fault) if fault.is_ignored => {}
            Some(_) => {
                if let Some(copy) = inputs.text_of(&state.path(MANAGED_COPY)) {
                    self.set_good_managed(copy.into());
                }
            }
        }
    }

    /// The same for the listener's certificate.
    pub fn remember_certificate(&self, desired: &Desired) {
        self.good_certificate.store(desired.settings.certificate());
    }

    pub fn good_managed(&self) -> Option<Arc<str>> {
        self.good_managed.lock().clone()
    }

    pub(in crate::config) fn set_good_managed(&self, text: Arc<str>) {
        *self.good_managed.lock() = Some(text);
    }

    /// Later loads start from these accounts, and do not read the file.
    pub fn set_live_accounts(&self, accounts: Accounts) {
        self.live_accounts.store(Some(Arc::new(accounts)));
    }

    /// The accounts that a load would start from.
    pub fn accounts(&self) -> Accounts {
        self.read_accounts(&Recorder::new(self.tree.clone()))
    }

    /// For the daemon, which must not take its own writes to the accounts' file for a change.
    pub fn without_accounts_file(inputs: &Inputs, state: &StateFolder) -> Inputs {
        inputs.without(&state.path(ACCOUNTS_FILE))
    }

    /// An error if this loader leaves the state folder out.
    pub fn given_secrets(&self) -> anyhow::Result<&GivenSecrets> {
        self.given_secrets.as_deref().context("there is no state folder")
    }

    /// In a replica, changes to users' secrets and to sign-ins go there.
    pub fn share_through(&self, shared: &State) {
        if let Some(given) = &self.given_secrets {
            given.shared.set(shared.clone()).ok();
        }
    }

    pub(in crate::config) fn shared_state(&self) -> Option<&State> {
        self.given_secrets.as_ref()?.shared.get()
    }

    pub(in crate::config) fn state(&self) -> Option<&StateFolder> {
        self.state.as_ref()
    }

    fn run(&self, recorder: Recorder, managed_draft: Option<&str>) -> Loaded {
        let managed_text = match managed_draft {
            Some(text) => Some(Ok(text.into())),
            None => self.read_managed(&recorder),
        };
        let top_text = match recorder.read(&self.top_file) {
            Ok(text) => self.top_draft.clone().unwrap_or(text),
            Err(error) => {
                let result = Err(self.unreadable_top_file(&error));
                return Loaded { result, warnings: Faults::default(), inputs: recorder.inputs() };
            }
        };

        let decryptor = if self.is_offline { None } else { self.state.clone().map(Decryptor::new) };
        let accounts = self.read_accounts(&recorder);
        let good_managed = managed_text.as_ref().and_then(|_| self.read_good_managed(&recorder));
        let mut load = Load::new(recorder, decryptor, self.sees_environment);
        load.good_managed = good_managed;
        load.good_certificate = self.good_certificate.load_full();
        load.had_everything = self.had_everything.get().cloned();
        load.has_served_users = self.state.as_ref().is_some_and(StateFolder::has_served_users);
        load.accounts = accounts;
        if let Some(given) = &self.given_secrets {
            (load.given_secrets, load.given_secrets_fault) = given.read(&load.recorder);
        }
        let desired = read_files(&mut load, &self.top_file, top_text).map(|files| {
            load.package_pins = self.package_pins.clone();
            let lock = if self.uses_lock { build::read_lock(&mut load) } else { None };
            build::desired(&mut load, &files.top, &files.declarations, lock, managed_text)
        });

        let Rendered { errors, warnings } = render(load.report, &load.files);
        let result = match desired {
            Some(desired) if errors.is_empty() => Ok(desired),
            _ => Err(errors),
        };
        if !self.is_offline
            && let Ok(desired) = &result
            && let Some(names) = &desired.managed_update.had_everything
        {
            self.had_everything.get_or_init(|| names.clone());
        }
        let mut inputs = load.recorder.inputs();
        // The daemon writes the copy, which is no reason to load again unless it is being served.
        if let Some(state) = &self.state
            && !result.as_ref().is_ok_and(|desired| desired.managed_file_fault().is_some())
        {
            inputs = inputs.without(&state.path(MANAGED_COPY));
        }
        Loaded { result, warnings, inputs }
    }

    /// Makes a fault of a read that did not fail for the `live` configuration. A secret that cannot
    /// be read would otherwise disable what is running with it.
    fn reject_failed_reads(&self, mut loaded: Loaded, live: &Inputs) -> Loaded {
        let known = live.failed_reads();
        // Their last good versions stand in for these, so they need not hold up the other files.
        let managed_file = self.state.as_ref().map(|state| state.path(MANAGED_FILE));
        let given_file = self.given_secrets.as_ref().map(|given| given.path());
        let is_new = |path: &Path| {
            !known.contains_key(path)
                && Some(path) != managed_file.as_deref()
                && Some(path) != given_file.as_deref()
                && !loaded.inputs.is_new_unusable_secret(path, live)
        };
        let failure = loaded.inputs.failed_reads().into_iter().find(|(path, _)| is_new(path));
        if loaded.result.is_ok()
            && let Some((path, error)) = failure
        {
            let message = format!("cannot read {}: {error}", path.display());
            loaded.result = Err(Faults::without_position(message));
        }
        loaded
    }

    fn read_good_managed(&self, recorder: &Recorder) -> Option<Arc<str>> {
        let copy = self.state.as_ref()?.path(MANAGED_COPY);
        self.good_managed().or_else(|| recorder.read_state(&copy).ok())
    }

    /// `None` if there is no such file, or if this loader leaves it out.
    fn read_managed(&self, recorder: &Recorder) -> Option<Result<Arc<str>, ReadError>> {
        match recorder.read_state(&self.state.as_ref()?.path(MANAGED_FILE)) {
            Err(error) if error.is_missing() => None,
            text => Some(text),
        }
    }

    fn read_accounts(&self, recorder: &Recorder) -> Accounts {
        match (self.live_accounts.load_full(), &self.state) {
            (Some(live), _) => Accounts::clone(&live),
            (None, Some(state)) => {
                Accounts::from_file(recorder.read_state(&state.path(ACCOUNTS_FILE)))
            }
            (None, None) => Accounts::default(),
        }
    }

    fn unreadable_top_file(&self, error: &ReadError) -> Faults {
        let mut message = format!("cannot read {}: {error}", self.top_file.display());
        if error.kind == ErrorKind::NotFound {
            message += "; name another with --config, or run `remora init`";
        }
        Faults::without_position(message)
    }
}
