//! The secrets that users have given for themselves, at `/connect/{server}`.
//!
//! They are one file in the state folder, which each load reads. Only the values are encrypted, so
//! an offline load knows who has which, and an account can be erased without the key. On a replica
//! the file is a copy of the shared state's.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::config::source::{Disk, FileTree, ReadError, Recorder};
use crate::secret::{MasterKey, Secret};
use crate::state::{GivenSecret, Record, State};
use crate::store::{AccountNumber, StateFolder};

const FILE: &str = "given-secrets.json";
const FORMAT_VERSION: u32 = 1;
/// Half of what a load can read.
const MAX_FILE_BYTES: usize = 32 << 20;

pub struct GivenSecrets {
    state: StateFolder,
    /// What serves while the file cannot be used.
    last_good: Mutex<Arc<[GivenSecret]>>,
    /// Held from a change's read to its write. Only the daemon writes.
    writing: Mutex<()>,
    /// Set in a replica.
    pub(in crate::config) shared: OnceLock<State>,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    secrets: Vec<GivenSecret>,
}

#[derive(Deserialize)]
struct Version {
    version: u32,
}

impl GivenSecrets {
    pub(in crate::config) fn new(state: &StateFolder) -> Self {
        Self {
            state: state.clone(),
            last_good: Mutex::default(),
            writing: Mutex::default(),
            shared: OnceLock::new(),
        }
    }

    pub(in crate::config) fn path(&self) -> PathBuf {
        self.state.path(FILE)
    }

    /// If the file cannot be used, the secrets that it last had, and why.
    pub(in crate::config) fn read(
        &self,
        recorder: &Recorder,
    ) -> (Arc<[GivenSecret]>, Option<String>) {
        let mut last_good = self.last_good.lock();
        match self.parse(recorder.read_state(&self.path())) {
            Ok(secrets) => {
                *last_good = secrets.into();
                (last_good.clone(), None)
            }
            Err(error) => (last_good.clone(), Some(format!("{error:#}"))),
        }
    }

    /// Stores each value under its name, or removes the name if it has none. It blocks, and takes
    /// effect with the next load.
    pub fn set(
        &self,
        user: &str,
        account: AccountNumber,
        server: &str,
        values: &[(String, Option<Secret>)],
    ) -> Result<()> {
        let key = MasterKey::open(&self.state)?;
        let mut changes = Vec::new();
        for (name, value) in values {
            let encrypted =
                value.as_ref().map(|it| key.encrypt(it.expose().as_bytes())).transpose()?;
            changes.push(GivenSecret {
                user: user.into(),
                account,
                server: server.into(),
                name: name.clone(),
                // Empty for one that is removed.
                value: BASE64_STANDARD.encode(encrypted.unwrap_or_default()),
                is_shared: self.shared.get().is_some(),
            });
        }
        if let Some(shared) = self.shared.get() {
            return self.set_shared(shared, changes);
        }
        self.change(|secrets| {
            for new in changes {
                secrets.retain(|old| old.id() != new.id());
                secrets.extend(Some(new).filter(|new| !new.value.is_empty()));
            }
        })
    }

    fn set_shared(&self, shared: &State, changes: Vec<GivenSecret>) -> Result<()> {
        let records = shared.records::<GivenSecret>();
        // Before Valkey has them, or no replica could write its copy any more.
        let added = Vec::from_iter(changes.iter().filter(|new| !new.value.is_empty()).cloned());
        if !added.is_empty() {
            self.encode([all_of(shared), added].concat())?;
        }
        shared.wait_for(async {
            shared.catch_up().await?;
            for new in changes {
                if new.value.is_empty() {
                    records.remove(&new.id()).await?;
                } else {
                    records.put(new).await?;
                }
            }
            Ok(())
        })?;
        self.copy_from(shared).map(drop)
    }

    /// Makes the file agree with the shared state. Returns whether it has changed. It blocks.
    pub fn copy_from(&self, shared: &State) -> Result<bool> {
        let _writing = self.writing.lock();
        let secrets = all_of(shared);
        if self.stored().is_ok_and(|stored| stored == secrets) {
            return Ok(false);
        }
        self.write(secrets).map(|()| true)
    }

    /// What the file holds.
    pub fn stored(&self) -> Result<Vec<GivenSecret>> {
        self.parse(Disk.read_text(&self.path()))
    }

    /// Removes all that the accounts which `is_erased` picks have given. It blocks.
    pub fn erase(&self, is_erased: impl Fn(&str, AccountNumber) -> bool) -> Result<()> {
        self.change(|secrets| secrets.retain(|secret| !is_erased(&secret.user, secret.account)))
    }

    /// A file that cannot be used is left as it is.
    fn change(&self, edit: impl FnOnce(&mut Vec<GivenSecret>)) -> Result<()> {
        let _writing = self.writing.lock();
        let before = self.stored()?;
        let mut secrets = before.clone();
        edit(&mut secrets);
        if secrets == before { Ok(()) } else { self.write(secrets) }
    }

    fn write(&self, secrets: Vec<GivenSecret>) -> Result<()> {
        let written = self.state.write(FILE, &self.encode(secrets)?);
        written.with_context(|| format!("cannot write {}", self.path().display()))
    }

    fn encode(&self, secrets: Vec<GivenSecret>) -> Result<Vec<u8>> {
        let text = serde_json::to_vec_pretty(&Contents { version: FORMAT_VERSION, secrets })?;
        let (path, limit) = (self.path(), MAX_FILE_BYTES >> 20);
        ensure!(text.len() <= MAX_FILE_BYTES, "{} would be over {limit} MiB", path.display());
        Ok(text)
    }

    fn parse(&self, text: Result<Arc<str>, ReadError>) -> Result<Vec<GivenSecret>> {
        let path = self.path();
        let path = path.display();
        let text = match text {
            Ok(text) => text,
            Err(error) if error.is_missing() => return Ok(Vec::new()),
            Err(error) => bail!("cannot read {path}: {error}"),
        };
        let damaged = || format!("{path} is damaged; restore it from a backup, or remove it");
        let Version { version } = serde_json::from_str(&text).ok().with_context(damaged)?;
        ensure!(version <= FORMAT_VERSION, "a newer Remora wrote {path}; upgrade, or remove it");
        Ok(serde_json::from_str::<Contents>(&text).ok().with_context(damaged)?.secrets)
    }
}

fn all_of(shared: &State) -> Vec<GivenSecret> {
    let mut all = shared.records::<GivenSecret>().matching(|_| true);
    all.sort_by_cached_key(|secret| secret.id());
    all.iter().map(|secret| GivenSecret::clone(secret)).collect()
}
