//! Everybody who may call: a place for the [`Principal`] of each user and key.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::entry::Entry;
use super::group::Groups;
use super::principal::Principal;
use super::views::Views;
use crate::config::{Desired, User};
use crate::policy::Resolver;
use crate::state::GrantId;

type NameAndRoles = (String, Vec<String>);
type GrantHolders = RwLock<HashMap<GrantId, Arc<Principal>>>;

pub struct Principals {
    /// By the key's SHA-256.
    pub keys: HashMap<[u8; 32], KeySlot>,
    pub operator: OnceLock<Arc<Principal>>,
    pub anonymous: OnceLock<Arc<Principal>>,
    /// Whether a caller on this machine needs no key, and counts as the operator.
    pub is_open: bool,
    /// Bearers of a token whom no file lists.
    pub unlisted_users: Mutex<HashMap<NameAndRoles, Arc<Principal>>>,
    pub unlisted_grant_holders: GrantHolders,
    pub resolver: Resolver,
    pub views: Views,
    /// The names of the running MCP servers that have an upstream for each user.
    pub per_user_servers: Vec<Arc<str>>,
}

/// A key, by its user's position in the configuration and its own among their keys.
pub struct KeySlot {
    pub user: usize,
    pub key: usize,
}

/// Those of one user. Tables share them for as long as the user's sources and the entries stay.
pub struct UserPrincipals {
    pub without_key: OnceLock<Arc<Principal>>,
    /// In the order of their keys.
    pub keys: Vec<OnceLock<Arc<Principal>>>,
    pub grant_holders: GrantHolders,
}

impl UserPrincipals {
    pub fn new(user: &User) -> Self {
        Self {
            without_key: OnceLock::new(),
            keys: vec![OnceLock::new(); user.keys.len()],
            grant_holders: RwLock::default(),
        }
    }
}

impl Principals {
    pub fn new(
        desired: &Desired,
        entries: &[Entry],
        groups: &Groups,
        has_served_users: bool,
    ) -> Self {
        let mut keys = HashMap::default();
        for (user, User { keys: of_user, .. }) in desired.users.iter().enumerate() {
            for (key, settings) in of_user.iter().enumerate() {
                keys.insert(settings.sha256, KeySlot { user, key });
            }
        }
        let subjects: Vec<_> = entries.iter().map(Entry::subject).collect();
        let per_user_servers = groups.values().filter(|group| !group.user_sources.is_empty());
        let has_public_url = desired.settings.public_url.is_some();
        Self {
            keys,
            operator: OnceLock::new(),
            anonymous: OnceLock::new(),
            is_open: !desired.has_users() && !has_served_users && !has_public_url,
            unlisted_users: Mutex::default(),
            unlisted_grant_holders: RwLock::default(),
            resolver: Resolver::new(&subjects, desired.all_rights(), &desired.labels),
            views: Views::new(entries, groups),
            per_user_servers: per_user_servers.map(|group| group.name.clone()).collect(),
        }
    }
}
