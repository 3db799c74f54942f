//! Reading and writing `accounts.json`.

use std::sync::Arc;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::register::Accounts;
use crate::config::source::{Disk, FileTree, ReadError};
use crate::store::StateFolder;

pub const ACCOUNTS_FILE: &str = "accounts.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
struct Contents<'a> {
    version: u32,
    #[serde(flatten)]
    accounts: &'a Accounts,
}

#[derive(Deserialize)]
struct Version {
    version: u32,
}

impl Accounts {
    /// From the outcome of reading the file. One that cannot be used becomes [`Accounts::fault`].
    pub(in crate::config) fn from_file(text: Result<Arc<str>, ReadError>) -> Self {
        let parsed = match text {
            Ok(text) => parse(&text),
            Err(error) if error.is_missing() => Ok(Self::default()),
            Err(error) => Err(format!("cannot be read ({error})")),
        };
        parsed.unwrap_or_else(|cause| {
            let mut accounts = Self::default();
            accounts.fault = Some(format!(
                "{ACCOUNTS_FILE} in the state folder {cause}, so console keys, users' sign-ins and \
                 `roles_claim` are not in use; mend it, or move it away to give each user what is \
                 stored under their name"
            ));
            accounts
        })
    }

    /// Writes the file, unless it holds this already.
    pub fn save(&self, state: &StateFolder) -> anyhow::Result<()> {
        let json =
            serde_json::to_vec_pretty(&Contents { version: FORMAT_VERSION, accounts: self })?;
        if state.read(ACCOUNTS_FILE).is_ok_and(|stored| stored.as_ref() == Some(&json)) {
            return Ok(());
        }
        let cannot_write = || format!("cannot write {}", state.path(ACCOUNTS_FILE).display());
        state.write(ACCOUNTS_FILE, &json).with_context(cannot_write)
    }

    /// Adds this user's account to the file, if no daemon has seen it, and changes no other. A
    /// command does so before it stores a sign-in, which would else go to whoever has the name when
    /// a daemon starts.
    pub fn save_account_of(&self, user: &str, state: &StateFolder) -> anyhow::Result<()> {
        self.check_lasts(user)?;
        let Some(record) = self.names.get(user).and_then(|name| name.active()) else {
            return Ok(());
        };
        let mut stored = Self::from_file(Disk.read_text(&state.path(ACCOUNTS_FILE)));
        stored.check_usable()?;
        let name = stored.names.entry(user.into()).or_default();
        if name.record_mut(record.number).is_some() {
            return Ok(());
        }
        name.accounts.push(record.clone());
        name.holder.get_or_insert(record.number);
        stored.save(state)
    }
}

fn parse(text: &str) -> Result<Accounts, String> {
    let damaged = |error: serde_json::Error| format!("is damaged at line {}", error.line());
    let Version { version } = serde_json::from_str(text).map_err(damaged)?;
    if version != FORMAT_VERSION {
        return Err("was written by a newer Remora".into());
    }
    serde_json::from_str(text).map_err(damaged)
}
