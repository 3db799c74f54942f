//! Building roles, users and keys, and the rights of each.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::entry::as_written;
use super::holders::SecretsByUser;
use super::key;
use super::names::{NameSet, Names, check_account_name};
use super::rules::{RuleCompiler, Rules};
use super::scope::Scope;
use crate::config::context::Load;
use crate::config::desired::{Key, Rate, Role, User};
use crate::config::diagnostics::{Fault, Span};
use crate::config::format::{KeyEntry, List, RoleEntry, Template, UserEntry, value_of};
use crate::config::yaml::Text;
use crate::policy::{ANONYMOUS, Rights};
use crate::secret::Secret;

/// The roles and users so far. A role must be added before its users, and a user before their keys.
#[derive(Default)]
pub struct Access {
    pub roles: Vec<Role>,
    pub users: Vec<User>,
    pub secrets: SecretsByUser,
    pub rules: RuleCompiler,
    /// The users whom no rule allows anything, by their index and the span of their name.
    pub without_rule: Vec<(usize, Span)>,
    role_index: HashMap<String, usize>,
    user_index: HashMap<String, usize>,
    /// By user. Includes the keys that were left out.
    key_names: HashMap<String, NameSet>,
    key_hashes: HashMap<[u8; 32], Span>,
}

impl Access {
    pub fn has_user(&self, name: &str) -> bool {
        self.user_index.contains_key(name)
    }

    /// Reports a key that `user` does not have.
    pub fn check_key(&self, load: &mut Load, user: &str, key: &Text) {
        let no_keys = NameSet::default();
        self.key_names.get(user).unwrap_or(&no_keys).check_declared(load, "key", key, key.span);
    }

    pub fn add_role(&mut self, load: &mut Load, entry: &RoleEntry, names: &mut Names) {
        let name = &entry.name;
        check_account_name(load, "role", name);
        let owner = format!("role {name}");
        let rules =
            self.rules.compile(load, names, &owner, [&entry.allow, &entry.deny, &entry.ask]);
        if !names.roles.declare(load, "role", name) || load.is_faulty_managed_entry(name.span) {
            return;
        }
        self.role_index.insert(name.to_string(), self.roles.len());
        self.roles.push(Role {
            name: name.to_string(),
            place: load.place(name.span),
            entry: as_written(load, &entry.node),
            rights: Arc::new(Rights::new(Some(rules.allow.unwrap_or_default()), rules.limits)),
            rate_limit: value_of(&entry.rate_limit),
        });
    }

    pub fn add_user(&mut self, load: &mut Load, entry: &UserEntry, names: &mut Names) {
        let name = &entry.name;
        check_account_name(load, "user", name);
        if name.as_str() == ANONYMOUS {
            let fault = Fault::error(name.span, "this name is kept for callers who send no key");
            load.add(fault.help("give them a role with the top-level key `anonymous`"));
        }
        let owner = format!("user {name}");
        let rules =
            self.rules.compile(load, names, &owner, [&entry.allow, &entry.deny, &entry.ask]);
        let role_names = entry.roles.as_deref().unwrap_or_default();
        for role in role_names {
            names.check_role(load, role);
        }
        let password_hash =
            entry.password_hash.as_ref().and_then(|hash| password_hash(load, hash, name));
        let secrets = user_secrets(load, entry);
        if !names.users.declare(load, "user", name) || load.is_faulty_managed_entry(name.span) {
            return;
        }

        let (rights, rate_limit) = match self.find_roles(role_names) {
            Some(roles) => {
                let (rights, rate_limit) = (user_rights(rules, &roles), highest_rate_limit(&roles));
                if rights.allow_lists().all(|list| list.is_empty()) {
                    self.without_rule.push((self.users.len(), name.span));
                }
                (rights, rate_limit)
            }
            // A role that is gone may have denied something, so its users get nothing.
            None => (Rights::union([]), None),
        };
        self.secrets.insert(name.to_string(), secrets);
        self.user_index.insert(name.to_string(), self.users.len());
        self.users.push(User {
            name: name.to_string(),
            place: load.place(name.span),
            entry: as_written(load, &entry.node),
            admin: value_of(&entry.admin).unwrap_or(false),
            password_hash,
            roles: role_names.iter().map(Text::to_string).collect(),
            rights: Arc::new(rights),
            rate_limit,
            keys: Vec::new(),
        });
        for key in entry.keys.iter().flatten() {
            self.add_key(load, name, key, names);
        }
    }

    pub fn add_key(&mut self, load: &mut Load, user_name: &str, entry: &KeyEntry, names: &Names) {
        let Some(&user_index) = self.user_index.get(user_name) else { return };
        let user = &mut self.users[user_index];
        let name = &entry.name;
        check_account_name(load, "key", name);
        self.key_names.entry(user_name.into()).or_default().declare(load, "key", name);
        let owner = format!("key {name} of {user_name}");
        let rules =
            self.rules.compile(load, names, &owner, [&entry.allow, &entry.deny, &entry.ask]);
        let scopes = key::scopes(load, entry, user);
        let Some(sha256) = key::sha256(load, entry, user_name) else { return };
        if let Some(&other) = self.key_hashes.get(&sha256) {
            let message = "two keys are the same, so a caller could be either";
            load.add(Fault::error(name.span, message).related("the other is at", other));
        }
        if load.is_faulty_managed_entry(name.span) {
            return;
        }

        let has_rules = |list: &Option<List<_>>| list.as_ref().is_some_and(|list| !list.is_empty());
        let is_narrowed = entry.allow.is_some() || has_rules(&entry.deny) || has_rules(&entry.ask);
        let rights = if is_narrowed {
            Arc::new(user.rights.narrowed(&Rights::new(rules.allow, rules.limits)))
        } else {
            user.rights.clone()
        };
        self.key_hashes.insert(sha256, name.span);
        user.keys.push(Key {
            name: name.to_string(),
            place: load.place(name.span),
            managed: load.is_managed(name.span),
            entry: as_written(load, &entry.node),
            sha256,
            expires: value_of(&entry.expires),
            scopes,
            is_narrowed,
            rights,
        });
    }

    /// `None` if one of them does not exist.
    fn find_roles(&self, names: &[Text]) -> Option<Vec<&Role>> {
        names.iter().map(|name| self.roles.get(*self.role_index.get(name.as_str())?)).collect()
    }
}

fn user_rights(own: Rules, roles: &[&Role]) -> Rights {
    let own = Rights::new(Some(own.allow.unwrap_or_default()), own.limits);
    Rights::union(std::iter::once(&own).chain(roles.iter().map(|role| &*role.rights)))
}

fn highest_rate_limit(roles: &[&Role]) -> Option<Rate> {
    let limits = roles.iter().filter_map(|role| role.rate_limit);
    limits.max_by(|a, b| a.per_second().total_cmp(&b.per_second()))
}

/// `None` if a reference finds nothing, which disables only the password.
fn password_hash(load: &mut Load, written: &Template, user: &str) -> Option<Secret> {
    let mut scope = Scope::new(load);
    let hash = scope.expand(written);
    if hash.text.parse::<bcrypt::HashParts>().is_err() {
        let message = "this is not a bcrypt hash; make one with `remora password hash`";
        scope.invalid(&hash, written.span, message);
    }
    scope.check_complete(|| format!("the password of `{user}`")).ok()?;
    Some(hash.into_secret())
}

/// A secret that is missing or empty is kept, with no value.
fn user_secrets(load: &mut Load, entry: &UserEntry) -> BTreeMap<String, Option<Secret>> {
    let mut secrets = BTreeMap::new();
    for (name, written) in entry.secrets.iter().flatten() {
        let mut scope = Scope::new(load);
        let value = scope.expand(written);
        let is_usable = !value.is_incomplete && !value.text.is_empty();
        scope.check_complete(|| format!("what needs `{name}` of user `{}`", entry.name)).ok();
        secrets.insert(name.to_string(), is_usable.then(|| value.into_secret()));
    }
    secrets
}
