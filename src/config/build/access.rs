//! Roles, users and keys.

use std::collections::HashMap;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};

use super::names::{Declared, Names, check_plain_name};
use super::scope::{Scope, Wallets};
use crate::config::fault::{Fault, Span};
use crate::config::format::{
    self, KeyEntry, List, RoleEntry, RuleEntry, Template, Text, UserEntry, value_of,
};
use crate::config::loader::Load;
use crate::config::reference::{Wallet, has_reference};
use crate::config::{ANONYMOUS, Entry, Key, Role, Scopes, User};
use crate::policy::{Condition, Effect, Rights, Rule, Target};
use crate::secret::Secret;

/// Grows by one entry at a time. A managed entry with a fault is left out whole.
#[derive(Default)]
pub struct Access {
    pub roles: Vec<Role>,
    pub users: Vec<User>,
    pub wallets: Wallets,
    /// Until there is a role, a user who is given nothing may use everything.
    pub has_roles: bool,
    /// Every rule, and where it stands.
    pub rules: Vec<(Span, Arc<Rule>)>,
    role_index: HashMap<String, usize>,
    user_index: HashMap<String, usize>,
    key_names: HashMap<String, Declared>,
    key_hashes: HashMap<[u8; 32], Span>,
    /// Compiling is slow, and many users tend to have the same.
    conditions: HashMap<String, Result<Arc<Condition>, String>>,
}

impl Access {
    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(*self.user_index.get(name)?)
    }

    pub fn check_key(&self, load: &mut Load, user: &str, key: &Text) {
        let keys = self.key_names.get(user);
        if !keys.is_some_and(|keys| keys.has(key)) {
            load.unknown(key.span, "key", key, keys.into_iter().flat_map(Declared::iter));
        }
    }

    pub fn add_role(
        &mut self,
        load: &mut Load,
        entry: &RoleEntry,
        names: &mut Names,
    ) -> Option<()> {
        check_plain_name(load, "role", &entry.name);
        let owner = format!("role {}", entry.name).into();
        let (allow, deny) = self.rules(load, [&entry.allow, &entry.deny], &owner, names);
        names.roles.claim(load, "role", &entry.name)?;
        load.may_keep(entry.name.span)?;
        self.role_index.insert(entry.name.to_string(), self.roles.len());
        self.roles.push(Role {
            name: entry.name.to_string(),
            place: load.place(entry.name.span),
            entry: Entry::new(&entry.node, load),
            rights: Arc::new(Rights::new(Some(allow.unwrap_or_default()), deny)),
            rate_limit: value_of(&entry.rate_limit),
        });
        Some(())
    }

    pub fn add_user(
        &mut self,
        load: &mut Load,
        entry: &UserEntry,
        names: &mut Names,
    ) -> Option<()> {
        let name = &entry.name;
        check_plain_name(load, "user", name);
        if &**name == ANONYMOUS {
            let fault = Fault::error(name.span, "this name is kept for callers who send no key");
            load.add(fault.help("give them a role with the top-level key `anonymous`"));
        }
        let (allow, deny) =
            self.rules(load, [&entry.allow, &entry.deny], &format!("user {name}").into(), names);
        let is_unrestricted = !self.has_roles && allow.is_none() && entry.roles.is_none();
        let own = Rights::new((!is_unrestricted).then(|| allow.unwrap_or_default()), deny);

        let role_names = || entry.roles.iter().flatten();
        role_names().for_each(|role| names.check_role(load, role));
        let roles: Option<Vec<&Role>> =
            role_names().map(|role| self.roles.get(*self.role_index.get(&**role)?)).collect();
        // A role that is gone may have denied something, so its users get nothing.
        let rights = match &roles {
            Some(roles) => {
                Rights::union([&own].into_iter().chain(roles.iter().map(|role| &*role.rights)))
            }
            None => Rights::union([]),
        };
        let limits = roles.iter().flatten().filter_map(|role| role.rate_limit);
        let mut user = User {
            name: name.to_string(),
            place: load.place(name.span),
            entry: Entry::default(),
            admin: value_of(&entry.admin).unwrap_or(false),
            password_hash: entry
                .password_hash
                .as_ref()
                .and_then(|hash| password_hash(load, hash, name)),
            roles: role_names().map(ToString::to_string).collect(),
            rights: Arc::new(rights),
            rate_limit: limits.max_by(|a, b| a.per_second().total_cmp(&b.per_second())),
            keys: Vec::new(),
        };
        let wallet = wallet(load, entry);
        user.entry = Entry::new(&entry.node, load);
        names.users.claim(load, "user", name)?;
        load.may_keep(name.span)?;
        self.wallets.insert(name.to_string(), wallet);
        self.user_index.insert(name.to_string(), self.users.len());
        self.users.push(user);
        for key in entry.keys.iter().flatten() {
            self.add_key(load, name, key, names);
        }
        Some(())
    }

    pub fn add_key(
        &mut self,
        load: &mut Load,
        user: &str,
        entry: &KeyEntry,
        names: &Names,
    ) -> Option<()> {
        let (name, index) = (&entry.name, *self.user_index.get(user)?);
        check_plain_name(load, "key", name);
        self.key_names.entry(user.into()).or_default().claim(load, "key", name);
        let owner = format!("key {name} of {user}").into();
        let (allow, deny) = self.rules(load, [&entry.allow, &entry.deny], &owner, names);
        let scopes = scopes(load, entry, &self.users[index]);
        let sha256 = key_hash(load, entry, user)?;
        if let Some(&first) = self.key_hashes.get(&sha256) {
            let fault =
                Fault::error(name.span, "two keys are the same, so a caller could be either");
            load.add(fault.also(first, "the other is at"));
        }
        load.may_keep(name.span)?;
        self.key_hashes.insert(sha256, name.span);
        let user = &mut self.users[index];
        let rights = match (allow, deny) {
            (None, deny) if deny.is_empty() => user.rights.clone(),
            (allow, deny) => Arc::new(user.rights.narrowed(&Rights::new(allow, deny))),
        };
        let (place, managed) = (load.place(name.span), load.is_managed(name.span));
        let expires = value_of(&entry.expires);
        user.keys.push(Key {
            name: name.to_string(),
            place,
            managed,
            entry: Entry::new(&entry.node, load),
            sha256,
            expires,
            scopes,
            rights,
        });
        Some(())
    }

    fn rules(
        &mut self,
        load: &mut Load,
        [allow, deny]: [&Option<List<RuleEntry>>; 2],
        owner: &Arc<str>,
        names: &Names,
    ) -> (Option<Vec<Arc<Rule>>>, Vec<Arc<Rule>>) {
        let mut build = |list: &List<RuleEntry>, effect| -> Vec<_> {
            list.iter().filter_map(|entry| self.rule(load, entry, effect, owner, names)).collect()
        };
        let allow = allow.as_ref().map(|list| build(list, Effect::Allow));
        (allow, deny.as_ref().map(|list| build(list, Effect::Deny)).unwrap_or_default())
    }

    fn rule(
        &mut self,
        load: &mut Load,
        RuleEntry(entry): &RuleEntry,
        effect: Effect,
        owner: &Arc<str>,
        names: &Names,
    ) -> Option<Arc<Rule>> {
        let span = entry.r#match.span;
        let when = entry.when.as_ref().map(|source| {
            let compiled = self.conditions.entry(source.to_string());
            match compiled.or_insert_with(|| Condition::compile(source).map(Arc::new)) {
                Ok(condition) => Some(condition.clone()),
                Err(why) => load.fail(source.span, format!("this condition is not usable: {why}")),
            }
        });
        if entry.r#match.contains("${") {
            return load.fail(span, "references are not expanded in rules");
        }
        let target = match Target::parse(&entry.r#match) {
            Ok(target) => target,
            Err(why) => return load.fail(span, format!("this is not a rule: {why}")),
        };
        if target.server.is_literal() {
            names.check_server(load, span, target.server.as_str());
        }
        let (read_only, when) =
            (value_of(&entry.read_only), when.map_or(Some(None), |when| when.map(Some))?);
        let rule = Arc::new(Rule {
            effect,
            target,
            read_only,
            when,
            owner: owner.clone(),
            place: load.place(span),
        });
        self.rules.push((span, rule.clone()));
        Some(rule)
    }
}

fn password_hash(load: &mut Load, written: &Template, user: &str) -> Option<Secret> {
    let mut scope = Scope::new(load);
    let hash = scope.expand(written);
    let message = "this is not a bcrypt hash; make one with `remora password hash`";
    scope.require(hash.text.parse::<bcrypt::HashParts>().is_ok(), &hash, written.span, message);
    scope.shortfall(|| format!("the password of `{user}`")).is_none().then(|| hash.secret())
}

fn wallet(load: &mut Load, entry: &UserEntry) -> Wallet {
    let open = |(name, written): &(Template, Template)| {
        let mut scope = Scope::new(load);
        let mut value = scope.expand(written);
        value.incomplete |= value.text.is_empty();
        scope.shortfall(|| format!("what needs `{name}` of user `{}`", entry.name));
        (name.to_string(), value)
    };
    entry.secrets.iter().flatten().map(open).collect()
}

fn scopes(load: &mut Load, entry: &KeyEntry, user: &User) -> Scopes {
    let Some(list) = &entry.scopes else { return Scopes { mcp: true, ..Scopes::default() } };
    let has = |scope| list.iter().any(|each| each.0 == scope);
    if has(format::Scope::Admin) && !user.admin {
        let message =
            format!("the `admin` scope does nothing, because `{}` is not an admin", user.name);
        load.add(Fault::warning(entry.node.span_of("scopes"), message));
    }
    Scopes {
        mcp: has(format::Scope::Mcp),
        admin: has(format::Scope::Admin) && user.admin,
        metrics: has(format::Scope::Metrics),
    }
}

/// `None` also for a key whose secret is missing.
fn key_hash(load: &mut Load, entry: &KeyEntry, user: &str) -> Option<[u8; 32]> {
    let mut scope = Scope::new(load);
    let (written, is_hash) = match (&entry.sha256, &entry.key) {
        (Some(hash), None) => (hash, true),
        (None, Some(key)) => (key, false),
        (Some(_), Some(key)) => return scope.load.fail(key.span, "give either `sha256` or `key`"),
        (None, None) if entry.node.has("key") => return None,
        (None, None) => return scope.load.missing(&entry.node, "sha256", "a key"),
    };
    let mut value = scope.expand(written);
    let text = value.text.trim().to_owned();
    let given = is_hash.then(|| from_hex(&text)).flatten();
    if is_hash {
        scope.require(
            given.is_some(),
            &value,
            written.span,
            "`sha256` should be 64 hex digits, as `remora key new` prints",
        );
    } else if has_reference(written) || text.is_empty() {
        value.referenced |= has_reference(written);
        scope.require(!text.is_empty(), &value, written.span, "the key is empty");
    } else {
        let fault = Fault::warning(written.span, "anyone who can read this file can use this key");
        scope.load.add(fault.help("give its `sha256` instead, or a reference"));
    }
    if scope.shortfall(|| format!("key `{}` of user `{user}`", entry.name)).is_some() {
        return None;
    }
    given.or_else(|| digest(&SHA256, text.as_bytes()).as_ref().try_into().ok())
}

fn from_hex(text: &str) -> Option<[u8; 32]> {
    let digits: Vec<u8> =
        text.chars().map(|c| c.to_digit(16).map(|digit| digit as u8)).collect::<Option<_>>()?;
    (digits.len() == 64).then(|| std::array::from_fn(|at| digits[2 * at] << 4 | digits[2 * at + 1]))
}
