//! Everybody who may call: a [`Principal`] for each user and key, made when the table is compiled.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::entry::Entry;
use super::group::Groups;
use super::principal::Principal;
use super::view::View;
use crate::config::{Desired, Scopes, User, UserAccount};
use crate::policy::{Resolver, Rights, Subject};

const ONLY_MCP: Scopes = Scopes { mcp: true, admin: false, metrics: false };

type NameAndRoles = (String, Vec<String>);

pub struct Principals {
    /// By the key's SHA-256.
    pub keys: HashMap<[u8; 32], Arc<Principal>>,
    pub users: HashMap<Arc<str>, Arc<Principal>>,
    pub operator: Arc<Principal>,
    /// Set if `anonymous` names a role.
    pub anonymous: Option<Arc<Principal>>,
    /// Whether a caller on this machine needs no key, and counts as the operator.
    pub is_open: bool,
    /// Bearers of a token whom no file lists, resolved when they first call.
    pub unlisted_users: Mutex<HashMap<NameAndRoles, Arc<Principal>>>,
}

impl Principals {
    pub fn new(
        desired: &Desired,
        entries: &[Entry],
        groups: &Groups,
        has_served_users: bool,
    ) -> Self {
        let settings = &desired.settings;
        let subjects: Vec<_> = entries.iter().map(Entry::subject).collect();
        let mut builder = PrincipalBuilder::new(entries, &subjects, groups);
        let mut keys = HashMap::default();
        let mut users = HashMap::default();
        for user in &desired.users {
            let name: Arc<str> = user.name.as_str().into();
            for key in &user.keys {
                let principal = Principal {
                    key: Some(key.name.as_str().into()),
                    scopes: key.scopes,
                    expires: key.expires,
                    ..builder.for_user(user, &name, &key.rights)
                };
                keys.insert(key.sha256, Arc::new(principal.with_account(&desired.accounts)));
            }
            let principal = builder.for_user(user, &name, &user.rights);
            users.insert(name, Arc::new(principal.with_account(&desired.accounts)));
        }
        let anonymous = settings
            .anonymous
            .as_ref()
            .map(|role| Arc::new(builder.for_roles(desired, None, std::slice::from_ref(role))));
        Self {
            is_open: !desired.has_users() && !has_served_users && settings.public_url.is_none(),
            keys,
            users,
            operator: Arc::new(builder.for_rights(None, &Arc::new(Rights::everything()))),
            anonymous,
            unlisted_users: Mutex::default(),
        }
    }
}

/// Resolves rights against a table's entries, and shares the result among equal principals.
pub struct PrincipalBuilder<'a> {
    entries: &'a [Entry],
    groups: &'a Groups,
    resolver: Resolver<'a>,
    /// The entries that do not exist for everybody. Only these are checked for each principal.
    restricted: Vec<usize>,
    views: HashMap<FixedBitSet, Arc<View>>,
}

impl<'a> PrincipalBuilder<'a> {
    /// `subjects` holds the subject of each entry, in order.
    pub fn new(entries: &'a [Entry], subjects: &'a [Subject<'a>], groups: &'a Groups) -> Self {
        let mut restricted = Vec::new();
        for group in groups.values() {
            let indices = group.entries.clone();
            restricted.extend(indices.filter(|&index| !group.exists_for_all(&entries[index])));
        }
        let resolver = Resolver::new(subjects);
        Self { entries, groups, resolver, restricted, views: HashMap::default() }
    }

    /// Somebody who has these roles and no rules of their own.
    pub fn for_roles(
        &mut self,
        desired: &Desired,
        user: Option<Arc<str>>,
        role_names: &[String],
    ) -> Principal {
        let roles: Vec<_> =
            desired.roles.iter().filter(|role| role_names.contains(&role.name)).collect();
        let rights = Rights::union(roles.iter().map(|role| &*role.rights));
        let rates = roles.iter().filter_map(|role| role.rate_limit);
        Principal {
            roles: roles.iter().map(|role| role.name.clone()).collect(),
            rate_limit: rates.max_by(|a, b| a.per_second().total_cmp(&b.per_second())),
            ..self.for_rights(user, &Arc::new(rights))
        }
    }

    /// `rights` are the user's, or those of one of their keys.
    fn for_user(&mut self, user: &User, name: &Arc<str>, rights: &Arc<Rights>) -> Principal {
        Principal {
            roles: user.roles.clone(),
            admin: user.admin,
            rate_limit: user.rate_limit,
            ..self.for_rights(Some(name.clone()), rights)
        }
    }

    fn for_rights(&mut self, user: Option<Arc<str>>, rights: &Arc<Rights>) -> Principal {
        let grant = self.resolver.resolve(rights);
        let mut visible = grant.listed().clone();
        for &index in &self.restricted {
            if visible.contains(index) && !self.exists_for(index, user.as_deref()) {
                visible.remove(index);
            }
        }
        let new_view = |visible: &FixedBitSet| Arc::new(View::new(visible.clone()));
        Principal {
            user,
            account: UserAccount::default(),
            account_id: None,
            key: None,
            roles: Vec::new(),
            admin: false,
            scopes: ONLY_MCP,
            expires: None,
            rate_limit: None,
            rights: rights.clone(),
            grant,
            view: self.views.entry(visible).or_insert_with_key(new_view).clone(),
        }
    }

    fn exists_for(&self, index: usize, user: Option<&str>) -> bool {
        let entry = &self.entries[index];
        self.groups.get(&entry.server).is_some_and(|group| group.exists_for(entry, user))
    }
}
