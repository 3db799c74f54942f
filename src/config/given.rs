//! The secrets that users have given for themselves, at `/connect/{server}`.
//!
//! They are one file in the state folder, which each load reads. Only the values are encrypted, so
//! an offline load knows who has which, and an account can be erased without the key.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::config::source::{Disk, FileTree, ReadError, Recorder};
use crate::secret::{MasterKey, Secret};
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
}

/// The field names are the file's format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GivenSecret {
    pub user: String,
    pub account: AccountNumber,
    /// The only server, or group of tools, that receives it.
    pub server: String,
    pub name: String,
    /// age ciphertext, in base64.
    pub value: String,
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
        Self { state: state.clone(), last_good: Mutex::default(), writing: Mutex::default() }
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
        self.change(|secrets| {
            for (name, value) in values {
                secrets.retain(|old| {
                    (&*old.user, old.account, &*old.server, &old.name)
                        != (user, account, server, name)
                });
                if let Some(value) = value {
                    secrets.push(GivenSecret {
                        user: user.into(),
                        account,
                        server: server.into(),
                        name: name.clone(),
                        value: BASE64_STANDARD.encode(key.encrypt(value.expose().as_bytes())?),
                    });
                }
            }
            Ok(())
        })
    }

    /// Removes all that the accounts which `is_erased` picks have given. It blocks.
    pub fn erase(&self, is_erased: impl Fn(&str, AccountNumber) -> bool) -> Result<()> {
        self.change(|secrets| {
            secrets.retain(|secret| !is_erased(&secret.user, secret.account));
            Ok(())
        })
    }

    /// A file that cannot be used is left as it is.
    fn change(&self, edit: impl FnOnce(&mut Vec<GivenSecret>) -> Result<()>) -> Result<()> {
        let _writing = self.writing.lock();
        let before = self.parse(Disk.read_text(&self.path()))?;
        let mut secrets = before.clone();
        edit(&mut secrets)?;
        if secrets == before {
            return Ok(());
        }
        let text = serde_json::to_vec_pretty(&Contents { version: FORMAT_VERSION, secrets })?;
        let path = self.path();
        let limit = MAX_FILE_BYTES >> 20;
        ensure!(text.len() <= MAX_FILE_BYTES, "{} would be over {limit} MiB", path.display());
        self.state.write(FILE, &text).with_context(|| format!("cannot write {}", path.display()))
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
