//! [`Loader`]: the options of a load, and its steps in order.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;

use super::include::{read_files, read_recipients};
use crate::config::accounts::{ACCOUNTS_FILE, Accounts};
use crate::config::build;
use crate::config::context::{Decryptor, Load};
use crate::config::desired::Desired;
use crate::config::diagnostics::{Faults, Rendered, render};
use crate::config::format::MANAGED_FILE;
use crate::config::source::{Bundle, Disk, FileTree, Inputs, ReadError, Recorder};
use crate::secret::PublicKey;
use crate::store::StateFolder;

#[derive(Clone)]
pub struct Loader {
    top_file: PathBuf,
    tree: Arc<dyn FileTree>,
    /// Where `managed.yaml` and the key are. `None` leaves `managed.yaml` out.
    state: Option<StateFolder>,
    /// Set in a daemon, whose own accounts count and not the file's. Clones share it.
    live_accounts: Arc<ArcSwapOption<Accounts>>,
    is_offline: bool,
    sees_environment: bool,
    uses_lock: bool,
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
            tree: Arc::new(Disk),
            state: None,
            live_accounts: Arc::default(),
            is_offline: true,
            sees_environment: true,
            uses_lock: true,
            had_everything: Arc::default(),
        }
    }

    pub fn with_managed(self, state: &StateFolder) -> Self {
        Self { state: Some(state.clone()), ..self }
    }

    /// Ignores the lockfile, to find out what the servers are like without it.
    pub fn without_lock(self) -> Self {
        Self { uses_lock: false, ..self }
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

    /// Loads the files as an earlier load saw them, with `managed.yaml` as it is on the disk.
    pub fn reload_managed(&self, last_good: &Inputs) -> Loaded {
        self.run(Recorder::replaying(last_good), None)
    }

    /// Like `reload_managed`, with the text of a `managed.yaml` that has not been written yet.
    pub(in crate::config) fn load_draft(&self, last_good: &Inputs, managed_draft: &str) -> Loaded {
        self.run(Recorder::replaying(last_good), Some(managed_draft))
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

    pub(in crate::config) fn state(&self) -> Option<&StateFolder> {
        self.state.as_ref()
    }

    fn run(&self, recorder: Recorder, managed_draft: Option<&str>) -> Loaded {
        let managed_text = match managed_draft {
            Some(text) => Some(Ok(text.into())),
            None => self.read_managed(&recorder),
        };
        let top_text = match recorder.read(&self.top_file) {
            Ok(text) => text,
            Err(error) => {
                let result = Err(self.unreadable_top_file(&error));
                return Loaded { result, warnings: Faults::default(), inputs: recorder.inputs() };
            }
        };

        let decryptor = if self.is_offline { None } else { self.state.clone().map(Decryptor::new) };
        let accounts = self.read_accounts(&recorder);
        let mut load = Load::new(recorder, decryptor, self.sees_environment);
        load.had_everything = self.had_everything.get().cloned();
        load.has_served_users = self.state.as_ref().is_some_and(StateFolder::has_served_users);
        load.accounts = accounts;
        let desired = read_files(&mut load, &self.top_file, top_text).map(|files| {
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
        Loaded { result, warnings, inputs: load.recorder.inputs() }
    }

    /// `None` if there is no such file, or if this loader leaves it out.
    fn read_managed(&self, recorder: &Recorder) -> Option<Result<Arc<str>, ReadError>> {
        match recorder.read_state(&self.state.as_ref()?.path(MANAGED_FILE)) {
            Err(error) if error.kind == ErrorKind::NotFound => None,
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
