//! What the files ask for, checked and with every reference resolved.

mod access;
mod http;
mod server;
mod settings;
mod tool;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use self::http::*;
pub use access::*;
pub use server::*;
pub use settings::*;
pub use tool::*;

use super::{Entry, Lock};

pub struct Desired {
    pub settings: Settings,
    pub tools: Vec<Arc<Tool>>,
    pub servers: Vec<Arc<Server>>,
    pub roles: Vec<Role>,
    pub users: Vec<User>,
    pub tests: Vec<AccessTest>,
    /// The servers that were stopped through the admin API.
    pub stopped: BTreeSet<String>,
    /// What is wrong in `managed.yaml`, which never stops a load.
    pub managed_faults: Vec<ManagedFault>,
    /// Each server has its own part of this as `pin`.
    pub lock: Option<Lock>,
    /// Only an offline load keeps these.
    pub written: Written,
    /// Hex digest of the hand-written files and the lockfile, the same on every machine.
    pub hash: String,
}

/// What is kept only to compare one configuration with another.
#[derive(Default)]
pub struct Written {
    pub settings: Entry,
    /// Each with its file's defaults filled in.
    pub tools: BTreeMap<String, Entry>,
    /// Whether an include was skipped for a reference that found nothing.
    pub is_partial: bool,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct ManagedFault {
    /// `server`, `role`, `user`, `key` or `file`.
    pub kind: &'static str,
    /// For a key, `USER/KEY`.
    pub name: String,
    pub message: String,
    /// If not, the entry only names something that is gone, and grants nothing by that.
    pub is_ignored: bool,
}

impl std::fmt::Display for ManagedFault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} `{}`: {}", self.kind, self.name, self.message)
    }
}

/// Why something is disabled although no secret is missing.
pub const SWITCHED_OFF: &str = "`enabled` is false";

/// Something that needs secrets, once they have been looked for.
pub enum Resolved<T> {
    /// Switched off, or a secret is missing; the text says which.
    Disabled(String),
    Shared(Arc<T>),
    /// It needs each user's own credential. A user who has none is absent.
    PerUser(BTreeMap<String, Arc<T>>),
}

impl<T> Resolved<T> {
    pub fn disabled_reason(&self) -> Option<&str> {
        match self {
            Self::Disabled(reason) => Some(reason),
            Self::Shared(_) | Self::PerUser(_) => None,
        }
    }

    /// Whether it needs a credential of the user's own, which they do not have.
    pub fn lacks_credential(&self, user: Option<&str>) -> bool {
        matches!(self, Self::PerUser(users) if !user.is_some_and(|user| users.contains_key(user)))
    }

    /// The settings with their user, who is `None` for those that all share.
    pub fn each(&self) -> impl Iterator<Item = (Option<&str>, &Arc<T>)> {
        let (shared, users) = match self {
            Self::Disabled(_) => (None, None),
            Self::Shared(settings) => (Some((None, settings)), None),
            Self::PerUser(users) => (None, Some(users)),
        };
        let own = users.into_iter().flatten().map(|(user, own)| (Some(user.as_str()), own));
        shared.into_iter().chain(own)
    }

    /// Anybody's, for the settings that are the same for all users.
    pub fn any(&self) -> Option<&Arc<T>> {
        match self {
            Self::Disabled(_) => None,
            Self::Shared(settings) => Some(settings),
            Self::PerUser(users) => users.values().next(),
        }
    }
}
