//! Everybody who may call, with their rights resolved against the table's entries.

use std::collections::BTreeMap;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use super::view::View;
use super::{Entry, Group, Table};
use crate::config::{ANONYMOUS, Desired, Oidc, Rate, Scopes};
use crate::policy::{Facts, Grant, Resolver, Rights, Subject};
use crate::protocol::Json;

const MAX_STRANGERS: usize = 1024;
const ONLY_MCP: Scopes = Scopes { mcp: true, admin: false, metrics: false };

/// What a caller has shown. It is looked up again in each new table, which is how it is revoked.
#[derive(Clone)]
pub enum Credential {
    /// By its SHA-256.
    Key([u8; 32]),
    Token(Arc<Token>),
    /// Known by other means: `--user`, or a password.
    User(Arc<str>),
    /// Whoever started the process.
    Operator,
    /// `is_local` if it came straight to a loopback listener.
    Nothing {
        is_local: bool,
    },
}

/// The claims of a verified JWT.
pub struct Token {
    pub user: String,
    pub roles: Vec<String>,
    pub expires: Timestamp,
    /// The settings that it was verified under.
    pub oidc: Oidc,
}

/// Why a credential stands for nobody.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unknown {
    Missing,
    Wrong,
    Expired,
}

#[derive(Clone)]
pub struct Principal {
    /// `None` for the operator and for anonymous callers.
    pub user: Option<Arc<str>>,
    pub key: Option<Arc<str>>,
    pub roles: Vec<String>,
    pub admin: bool,
    pub scopes: Scopes,
    pub expires: Option<Timestamp>,
    pub rate_limit: Option<Rate>,
    pub rights: Arc<Rights>,
    pub(super) view: Arc<View>,
    grant: Arc<Grant>,
}

impl Principal {
    pub fn lists(&self, index: usize) -> bool {
        self.view.visible.contains(index)
    }

    /// Whether the answer for a listed entry depends on the arguments.
    pub fn is_conditional(&self, index: usize) -> bool {
        self.grant.is_conditional(index)
    }

    /// Arguments that a condition cannot read allow nothing.
    pub fn allows(&self, index: usize, arguments: &Json) -> bool {
        let meets_conditions = |args| self.grant.allows(index, &self.facts(&args));
        self.lists(index)
            && (!self.is_conditional(index) || arguments.read().is_some_and(meets_conditions))
    }

    /// For what has no entry, and so no arguments.
    pub fn allows_subject(&self, subject: Subject) -> bool {
        self.rights.decide(subject, &self.facts(&Value::Object(Default::default()))).allowed
    }

    fn facts<'a>(&'a self, args: &'a Value) -> Facts<'a> {
        Facts { args, user: self.user.as_deref().unwrap_or(ANONYMOUS), roles: &self.roles }
    }
}

type NameAndRoles = (String, Vec<String>);

pub struct People {
    keys: HashMap<[u8; 32], Arc<Principal>>,
    users: HashMap<Arc<str>, Arc<Principal>>,
    operator: Arc<Principal>,
    anonymous: Option<Arc<Principal>>,
    is_open: bool,
    /// People whom no file lists, resolved when they first call.
    strangers: Mutex<HashMap<NameAndRoles, Arc<Principal>>>,
}

struct Maker<'a> {
    entries: &'a [Entry],
    groups: &'a BTreeMap<Arc<str>, Arc<Group>>,
    resolver: Resolver<'a>,
    /// The entries that exist for some users only, or not for all.
    personal: Vec<usize>,
    views: HashMap<FixedBitSet, Arc<View>>,
}

impl Maker<'_> {
    fn with<T>(
        entries: &[Entry],
        groups: &BTreeMap<Arc<str>, Arc<Group>>,
        make: impl FnOnce(&mut Maker) -> T,
    ) -> T {
        let subjects: Vec<_> = entries.iter().map(Entry::subject).collect();
        let mut personal = Vec::new();
        for group in groups.values() {
            let is_personal = |&index: &usize| match &entries[index].declared {
                Some(tool) => tool.is_per_user(),
                None => !group.shelves.own.is_empty(),
            };
            personal.extend(group.entries.clone().filter(is_personal));
        }
        make(&mut Maker {
            entries,
            groups,
            resolver: Resolver::new(&subjects),
            personal,
            views: HashMap::default(),
        })
    }

    fn exists_for(&self, entry: &Entry, user: Option<&str>) -> bool {
        let has_own = |user| {
            self.groups.get(&entry.server).is_some_and(|it| it.shelves.own.contains_key(user))
        };
        match (&entry.declared, &entry.owner) {
            (Some(tool), _) => tool.available_to(user),
            (None, Some(owner)) => Some(&**owner) == user,
            (None, None) => !user.is_some_and(has_own),
        }
    }

    fn principal(&mut self, user: Option<Arc<str>>, rights: &Arc<Rights>) -> Principal {
        let grant = self.resolver.resolve(rights);
        let mut visible = grant.listed().clone();
        for &index in &self.personal {
            if visible.contains(index) && !self.exists_for(&self.entries[index], user.as_deref()) {
                visible.remove(index);
            }
        }
        let view =
            self.views.entry(visible).or_insert_with_key(|it| Arc::new(View::new(it.clone())));
        Principal {
            user,
            key: None,
            roles: Vec::new(),
            admin: false,
            scopes: ONLY_MCP,
            expires: None,
            rate_limit: None,
            rights: rights.clone(),
            view: view.clone(),
            grant,
        }
    }

    fn holder_of(
        &mut self,
        desired: &Desired,
        user: Option<Arc<str>>,
        roles: &[String],
    ) -> Principal {
        let held = || desired.roles.iter().filter(|role| roles.contains(&role.name));
        let rates = held().filter_map(|role| role.rate_limit);
        Principal {
            roles: held().map(|role| role.name.clone()).collect(),
            rate_limit: rates.max_by(|a, b| a.per_second().total_cmp(&b.per_second())),
            ..self.principal(user, &Arc::new(Rights::union(held().map(|role| &*role.rights))))
        }
    }
}

impl People {
    pub fn new(
        desired: &Desired,
        entries: &[Entry],
        groups: &BTreeMap<Arc<str>, Arc<Group>>,
        has_served_users: bool,
    ) -> Self {
        let settings = &desired.settings;
        Maker::with(entries, groups, |maker| {
            let (mut keys, mut users) = (HashMap::default(), HashMap::default());
            for user in &desired.users {
                let name: Arc<str> = user.name.as_str().into();
                let mut with = |rights| Principal {
                    roles: user.roles.clone(),
                    admin: user.admin,
                    rate_limit: user.rate_limit,
                    ..maker.principal(Some(name.clone()), rights)
                };
                for key in &user.keys {
                    let (scopes, expires, name) = (key.scopes, key.expires, key.name.as_str());
                    let principal =
                        Principal { key: Some(name.into()), scopes, expires, ..with(&key.rights) };
                    keys.insert(key.sha256, Arc::new(principal));
                }
                let principal = Arc::new(with(&user.rights));
                users.insert(name, principal);
            }
            let anonymous = settings.anonymous.as_ref().map(std::slice::from_ref);
            Self {
                is_open: users.is_empty()
                    && !has_served_users
                    && settings.public_url.is_none()
                    && settings.oidc.is_none(),
                keys,
                users,
                operator: Arc::new(maker.principal(None, &Arc::new(Rights::everything()))),
                anonymous: anonymous.map(|role| Arc::new(maker.holder_of(desired, None, role))),
                strangers: Mutex::default(),
            }
        })
    }
}

impl Table {
    /// Whether a caller on this machine needs no key and may use everything.
    pub fn is_open(&self) -> bool {
        self.people.is_open && self.people.anonymous.is_none()
    }

    pub fn resolve(&self, credential: &Credential) -> Result<Arc<Principal>, Unknown> {
        let people = &self.people;
        let principal = match credential {
            Credential::Key(hash) => people.keys.get(hash).cloned().ok_or(Unknown::Wrong),
            Credential::Token(token) => self.bearer_of(token).ok_or(Unknown::Wrong),
            Credential::User(name) => people.users.get(name).cloned().ok_or(Unknown::Wrong),
            Credential::Operator => Ok(people.operator.clone()),
            Credential::Nothing { is_local: true } if self.is_open() => Ok(people.operator.clone()),
            Credential::Nothing { .. } => people.anonymous.clone().ok_or(Unknown::Missing),
        }?;
        match principal.expires {
            Some(expiry) if expiry <= Timestamp::now() => Err(Unknown::Expired),
            _ => Ok(principal),
        }
    }

    fn bearer_of(&self, token: &Token) -> Option<Arc<Principal>> {
        self.desired.settings.oidc.as_ref().filter(|oidc| **oidc == token.oidc)?;
        let holder = self.people.users.get(token.user.as_str()).cloned().unwrap_or_else(|| {
            let mut strangers = self.people.strangers.lock();
            if strangers.len() >= MAX_STRANGERS {
                strangers.clear();
            }
            let known =
                strangers.entry((token.user.clone(), token.roles.clone())).or_insert_with(|| {
                    let user = Some(token.user.as_str().into());
                    Maker::with(&self.entries, &self.groups, |maker| {
                        Arc::new(maker.holder_of(&self.desired, user, &token.roles))
                    })
                });
            known.clone()
        });
        Some(Arc::new(Principal {
            expires: Some(token.expires),
            admin: false,
            ..(*holder).clone()
        }))
    }
}
