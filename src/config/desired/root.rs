//! [`Desired`], the result of a load.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::access::{AccessTest, Role, User};
use super::personal::{PersonalCredentials, UserValues};
use super::server::Server;
use super::settings::Settings;
use super::tool::Tool;
use crate::config::accounts::Accounts;
use crate::config::entry::Entry;
use crate::config::lock::Lock;
use crate::policy::{Alias, Labels, PatternMap, Rights, SubjectKind};
use crate::state::SignedInBy;

/// The whole configuration: the state that the daemon reconciles towards.
pub struct Desired {
    pub settings: Settings,
    pub tools: Vec<Arc<Tool>>,
    pub servers: Vec<Arc<Server>>,
    pub roles: Vec<Role>,
    pub users: Vec<User>,
    pub labels: Labels,
    /// Which account each user has, and the accounts of those who have left.
    pub accounts: Arc<Accounts>,
    /// What `${user:…}` stands for, by user.
    pub user_values: BTreeMap<Arc<str>, Arc<UserValues>>,
    /// Why some of the secrets that users have given cannot be used.
    pub given_secrets_fault: Option<String>,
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
    /// The environment variables that the files refer to.
    pub variables: BTreeSet<String>,
    /// Hex digest of the hand-written files and the lockfile, the same on every machine.
    pub hash: String,
    pub indexes: Indexes,
}

/// Each is built at its first use.
#[derive(Default)]
pub struct Indexes {
    servers: OnceLock<Positions>,
    roles: OnceLock<Positions>,
    users: OnceLock<Positions>,
    tools: OnceLock<Positions>,
    tools_in_rules: OnceLock<Positions>,
    personal_groups: OnceLock<BTreeMap<String, Vec<Arc<PersonalCredentials>>>>,
    /// By the servers that a list of rules allows anything on, the holders of that list.
    pub(super) allowed: OnceLock<PatternMap<Arc<[RuleHolder]>>>,
}

/// By position in the configuration.
#[derive(Clone, Copy)]
pub(super) enum RuleHolder {
    Role(usize),
    User(usize),
}

/// By name.
type Positions = HashMap<String, usize>;

fn positions<T>(items: &[T], name: impl Fn(&T) -> &str) -> Positions {
    // Backwards, so that the first of a name wins it.
    items.iter().enumerate().rev().map(|(position, item)| (name(item).into(), position)).collect()
}

impl Desired {
    pub fn server(&self, name: &str) -> Option<&Server> {
        let index = self.indexes.servers.get_or_init(|| positions(&self.servers, |it| &it.name));
        Some(&self.servers[*index.get(name)?])
    }

    /// `None` while they are not known for certain. An entry of `managed.yaml` that has a fault is
    /// left out of `servers`, but has not been deleted.
    pub fn declared_server_names(&self) -> Option<HashSet<String>> {
        if self.managed_faults.iter().any(|fault| fault.kind == "file") {
            return None;
        }
        let faulty = self.managed_faults.iter().filter(|fault| fault.kind == "server");
        let names = self.servers.iter().map(|server| server.name.clone());
        Some(names.chain(faulty.map(|fault| fault.name.clone())).collect())
    }

    /// A declared tool, by its name at `/mcp`.
    pub fn tool(&self, merged_name: &str) -> Option<&Arc<Tool>> {
        let index = self.indexes.tools.get_or_init(|| {
            let names: Vec<_> = self.tools.iter().map(|tool| tool.merged_name()).collect();
            positions(&names, String::as_str)
        });
        Some(&self.tools[*index.get(merged_name)?])
    }

    /// The other names of something of a server, or of a group of declared tools.
    pub fn aliases(&self, group: &str, kind: SubjectKind, own: &str) -> Arc<[Alias]> {
        match self.server(group) {
            Some(server) => server.aliases(kind, own),
            None if kind == SubjectKind::Tool => {
                self.tool_in(group, own).map(|tool| tool.aliases()).unwrap_or_default()
            }
            None => Arc::default(),
        }
    }

    /// A declared tool, as rules name it.
    pub fn tool_in(&self, group: &str, name: &str) -> Option<&Arc<Tool>> {
        let index = self.indexes.tools_in_rules.get_or_init(|| {
            let names: Vec<_> =
                self.tools.iter().map(|tool| format!("{}/{}", tool.server, tool.name)).collect();
            positions(&names, String::as_str)
        });
        Some(&self.tools[*index.get(format!("{group}/{name}").as_str())?])
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        Some(&self.users[self.user_position(name)?])
    }

    pub fn user_position(&self, name: &str) -> Option<usize> {
        self.indexes.users.get_or_init(|| positions(&self.users, |it| &it.name)).get(name).copied()
    }

    /// Whether the user, or a key or password of theirs, may only seem to be gone, because a file or
    /// a secret cannot be read.
    pub fn may_have_lost_credential(&self, name: &str) -> bool {
        let is_left_out = |fault: &ManagedFault| {
            let is_theirs = fault.kind == "file" || fault.name.split('/').next() == Some(name);
            fault.is_ignored && is_theirs
        };
        self.accounts.check_lasts(name).is_err()
            || self.managed_faults.iter().any(is_left_out)
            || self.user(name).is_some_and(User::lacks_secret)
    }

    /// Whether the way in which somebody has signed in would still lead to that user.
    pub fn bears_out(&self, name: &str, signed_in_by: &SignedInBy) -> bool {
        let user = self.user(name);
        match signed_in_by {
            SignedInBy::Password(digest) => user.is_some_and(|it| it.password_digest() == *digest),
            SignedInBy::Key(sha256) => user.is_some_and(|it| {
                it.keys.iter().any(|key| key.sha256 == *sha256 && key.scopes.mcp)
            }),
            SignedInBy::Provider { settings, unlisted } => {
                let is_same_person = match unlisted {
                    Some(unlisted) => self.is_unlisted_since(name, unlisted.since.as_second()),
                    None => user.is_some(),
                };
                let provider = self.settings.sign_in_provider();
                is_same_person && provider.is_some_and(|oidc| oidc.identity_digest() == *settings)
            }
        }
    }

    /// Whether no file lists that name, and it has not changed hands since that Unix second.
    fn is_unlisted_since(&self, name: &str, second: i64) -> bool {
        self.user(name).is_none()
            && !self.accounts.is_taken(name)
            && self.accounts.of(name).owns_token(second)
    }

    /// Those that exist, each once, in the files' order.
    pub fn roles_named(&self, names: &[String]) -> Vec<&Role> {
        let index = self.indexes.roles.get_or_init(|| positions(&self.roles, |it| &it.name));
        let found: BTreeSet<_> = names.iter().filter_map(|name| index.get(name)).collect();
        found.into_iter().map(|&position| &self.roles[position]).collect()
    }

    /// Of each role, and then of each user followed by their keys.
    pub fn all_rights(&self) -> impl Iterator<Item = &Rights> {
        let of_users = self.users.iter().flat_map(|user| {
            std::iter::once(&user.rights).chain(user.keys.iter().map(|key| &key.rights))
        });
        self.roles.iter().map(|role| &role.rights).chain(of_users).map(Arc::as_ref)
    }

    /// By server or group of tools, its distinct credentials that differ by user.
    pub fn personal_credentials(&self) -> BTreeMap<&str, Vec<&Arc<PersonalCredentials>>> {
        let of_tools =
            self.tools.iter().filter_map(|tool| Some(tool.backend.per_user()?.credentials()));
        let of_servers = self.servers.iter().filter_map(|server| server.personal_credentials());
        let mut seen = HashSet::new();
        let mut by_server = BTreeMap::<_, Vec<_>>::new();
        for credentials in of_tools.chain(of_servers) {
            if seen.insert(Arc::as_ptr(credentials)) {
                by_server.entry(credentials.server()).or_default().push(credentials);
            }
        }
        by_server
    }

    /// [`Self::personal_credentials`], kept for the request path.
    pub fn personal_groups(&self) -> &BTreeMap<String, Vec<Arc<PersonalCredentials>>> {
        self.indexes.personal_groups.get_or_init(|| {
            let groups = self.personal_credentials().into_iter();
            groups.map(|(name, all)| (name.into(), all.into_iter().cloned().collect())).collect()
        })
    }

    /// The users whose secrets or account differ in `other`, or who are in only one of the two.
    pub fn users_with_other_values<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let names = self.user_values.keys().chain(other.user_values.keys()).map(Arc::as_ref);
        names.filter(|&name| self.user_values.get(name) != other.user_values.get(name)).collect()
    }

    /// Why `managed.yaml` as a whole is not in use. Unless the fault `is_ignored`, the file's last
    /// good version is.
    pub fn managed_file_fault(&self) -> Option<&ManagedFault> {
        self.managed_faults.iter().find(|fault| fault.kind == "file")
    }

    pub fn has_labels(&self) -> bool {
        !self.labels.is_empty()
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
    /// By `SERVER/TOOL`.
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
