//! The copies that a daemon keeps of what it has applied, for a start at which the originals fail.
//!
//! A copy is up to date or it is gone, since an older one could bring back what has been revoked.

use std::fs::File;
use std::sync::Arc;

use anyhow::Context;
use aws_lc_rs::digest::{SHA256, digest};

use super::files::{LoadedConfig, Rejected};
use crate::config::{Faults, Inputs, Loaded, Loader, MANAGED_COPY, MANAGED_FILE, Snapshot};
use crate::secret::MasterKey;
use crate::store::StateFolder;

/// A [`Snapshot`] as JSON, encrypted with the gateway's key.
const SNAPSHOT_FILE: &str = "applied.age";

/// Only a daemon has one.
pub struct CopyKeeper {
    state: StateFolder,
    loader: Loader,
    /// What the copy of `managed.yaml` is known to hold.
    saved_managed: Option<Arc<str>>,
    /// The digest of what the snapshot is known to hold, and of its key.
    saved_snapshot: Option<Vec<u8>>,
    /// Once there has been a key, its absence is no reason to make another.
    has_had_key: bool,
    /// About the copies that could not be written.
    warnings: Vec<String>,
}

impl CopyKeeper {
    pub fn new(state: &StateFolder, loader: &Loader) -> Self {
        Self {
            state: state.clone(),
            loader: loader.clone(),
            saved_managed: None,
            saved_snapshot: None,
            has_had_key: false,
            warnings: Vec::new(),
        }
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Writes the copies that differ from `inputs`, which are being applied.
    pub fn save(&mut self, inputs: &Inputs) {
        self.warnings.clear();
        if let Err(error) = self.save_managed() {
            self.saved_managed = None;
            self.discard(MANAGED_COPY, MANAGED_FILE, &error);
        }
        if let Err(error) = self.save_snapshot(inputs) {
            self.saved_snapshot = None;
            self.discard(SNAPSHOT_FILE, "the applied files", &error);
        }
    }

    /// Tries again, if a copy could not be written.
    pub fn retry(&mut self, live: &Inputs) {
        if !self.warnings.is_empty() {
            self.save(live);
        }
    }

    fn save_managed(&mut self) -> anyhow::Result<()> {
        let Some(text) = self.loader.good_managed() else { return Ok(()) };
        if self.saved_managed.as_ref() == Some(&text) {
            return Ok(());
        }
        if !self.state.may_have(MANAGED_FILE) {
            self.state.discard(MANAGED_COPY)?;
        } else if self.state.read(MANAGED_COPY).ok().flatten().as_deref() != Some(text.as_bytes()) {
            self.state.write(MANAGED_COPY, text.as_bytes())?;
        }
        self.saved_managed = Some(text);
        Ok(())
    }

    fn save_snapshot(&mut self, inputs: &Inputs) -> anyhow::Result<()> {
        let json = serde_json::to_vec(&Snapshot::new(self.loader.top_file(), inputs))?;
        let key = if self.has_had_key {
            MasterKey::find(&self.state)?.context("the gateway's key is gone")?
        } else {
            MasterKey::open(&self.state)?
        };
        self.has_had_key = true;
        // A new key needs a new copy too.
        let keyed = [key.public_key().to_string().as_bytes(), &json].concat();
        let json_digest = digest(&SHA256, &keyed).as_ref().to_vec();
        if self.saved_snapshot.as_ref() == Some(&json_digest) {
            return Ok(());
        }
        let is_left_by_last_run = self.saved_snapshot.is_none()
            && read_snapshot(&self.state, &key).is_some_and(|stored| stored == json);
        if !is_left_by_last_run {
            self.state.write(SNAPSHOT_FILE, &key.encrypt(&json)?)?;
        }
        self.saved_snapshot = Some(json_digest);
        Ok(())
    }

    /// Gets rid of the copy `name` of `original`, which `error` kept from being brought up to date.
    fn discard(&mut self, name: &str, original: &str, error: &anyhow::Error) {
        // The rest names a temporary file, and would make a new warning of each attempt.
        let cause = format!("{error:#}");
        let cause = cause.split(" at path ").next().unwrap_or_default();
        let mut warning = format!("cannot keep a copy of {original} in the state folder: {cause}");
        if self.state.discard(name).is_err() {
            warning +=
                &format!("; delete {}, which is out of date", self.state.path(name).display());
        }
        self.warnings.push(warning);
    }
}

/// Loads the files or, if they have faults, the last ones that a daemon applied.
pub fn first_config(
    loader: &Loader,
    state: &StateFolder,
) -> Result<(LoadedConfig, Option<Rejected>), Faults> {
    match loader.load() {
        Loaded { result: Err(faults), inputs, .. } => {
            match load_last_applied(loader, state).map(LoadedConfig::new) {
                Some(Ok(config)) => Ok((config, Some(Rejected { faults, inputs }))),
                Some(Err(_)) | None => Err(faults),
            }
        }
        loaded => Ok((LoadedConfig::new(loaded)?, None)),
    }
}

/// Loads the files that a daemon last applied from the loader's path. `None` if there is no copy
/// of them that can be trusted.
fn load_last_applied(loader: &Loader, state: &StateFolder) -> Option<Loaded> {
    // One that cannot be written could not have been discarded either, and may be out of date.
    File::options().read(true).write(true).open(state.path(SNAPSHOT_FILE)).ok()?;
    let json = read_snapshot(state, &MasterKey::find(state).ok()??)?;
    loader.load_snapshot(serde_json::from_slice(&json).ok()?)
}

fn read_snapshot(state: &StateFolder, key: &MasterKey) -> Option<Vec<u8>> {
    key.decrypt(&state.read(SNAPSHOT_FILE).ok()??).ok()
}
