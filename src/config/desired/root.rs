//! [`Desired`], the result of a load.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use super::access::{AccessTest, Role, User};
use super::server::Server;
use super::settings::Settings;
use super::tool::Tool;
use crate::config::accounts::Accounts;
use crate::config::entry::Entry;
use crate::config::lock::Lock;

/// The whole configuration: the state that the daemon reconciles towards.
pub struct Desired {
    pub settings: Settings,
    pub tools: Vec<Arc<Tool>>,
    pub servers: Vec<Arc<Server>>,
    pub roles: Vec<Role>,
    pub users: Vec<User>,
    /// Which account each user has, and the accounts of those who have left.
    pub accounts: Arc<Accounts>,
    pub tests: Vec<AccessTest>,
    /// The servers that were stopped through the admin API.
    pub stopped: BTreeSet<String>,
    /// What is wrong in `managed.yaml`, which never stops a load.
    pub managed_faults: Vec<ManagedFault>,
    pub managed_update: ManagedUpdate,
    /// Whether the state folder says that a daemon has had [users](Self::has_users).
    pub has_served_users: bool,
    /// Each server also has its own part of this, as `pin`.
    pub lock: Option<Lock>,
    /// Empty unless the load was offline.
    pub written: AsWritten,
    /// Hex digest of the hand-written files and the lockfile, the same on every machine.
    pub hash: String,
}

impl Desired {
    pub fn server(&self, name: &str) -> Option<&Server> {
        self.servers.iter().map(Arc::as_ref).find(|server| server.name == name)
    }

    /// Why `managed.yaml` as a whole is not in use. Unless the fault `is_ignored`, the file's last
    /// good version is.
    pub fn managed_file_fault(&self) -> Option<&ManagedFault> {
        self.managed_faults.iter().find(|fault| fault.kind == "file")
    }

    /// Whether rules decide for any caller: a listed user, a token's bearer or `anonymous`.
    pub fn has_users(&self) -> bool {
        !self.users.is_empty() || self.settings.oidc.is_some() || self.settings.anonymous.is_some()
    }
}

/// What a load has found out that `managed.yaml` does not say yet. A daemon writes it there.
#[derive(Default)]
pub struct ManagedUpdate {
    /// Set if the file is of version 1: the users who get `allow: ["*"]`.
    pub had_everything: Option<BTreeSet<String>>,
    /// The entries that clash with a hand-written one, as the file's `displaced` names them.
    pub displaced: BTreeSet<String>,
}

impl ManagedUpdate {
    pub fn is_empty(&self) -> bool {
        self.had_everything.is_none() && self.displaced.is_empty()
    }
}

/// The settings and tools as their files have them, which only `remora plan` needs.
#[derive(Default)]
pub struct AsWritten {
    pub settings: Entry,
    /// By name, each with its file's defaults filled in.
    pub tools: BTreeMap<String, Entry>,
    /// Whether an include was skipped because a reference in it found nothing.
    pub is_partial: bool,
}

impl AsWritten {
    /// Fails if `result`, such as "the plan", would be drawn from only some of the files.
    pub fn check_complete(&self, result: &str) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.is_partial,
            "an `include` depends on a variable that is not set, so {result} would be wrong; \
             `remora validate` names it"
        );
        Ok(())
    }
}

/// A fault in one entry of `managed.yaml`, or in the file as a whole.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct ManagedFault {
    /// `server`, `role`, `user`, `key` or `file`.
    pub kind: &'static str,
    /// For a key, `USER/KEY`.
    pub name: String,
    pub message: String,
    /// Whether the entry was left out. If not, it names a role or server that no longer exists,
    /// and that name grants nothing, or it has a faulty override, whose tool is withheld.
    pub is_ignored: bool,
    /// Whether the entry asks for something that only a hand-written file may.
    #[serde(skip)]
    pub needs_hand_written_file: bool,
}

impl fmt::Display for ManagedFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`: {}", self.kind, self.name, self.message)
    }
}
