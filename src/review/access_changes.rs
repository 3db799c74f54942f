//! The access that each user and key gains or loses: the difference between two offline tables.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::changed_rules::ChangedRules;
use super::pair::Pair;
use super::subjects::PlanSubjects;
use crate::config::{ANONYMOUS, Desired};
use crate::policy::{Rights, Rule, Subject};
use crate::table::{Credential, Principal, Table, Verdict};

#[derive(Serialize, Deserialize)]
pub struct AccessChange {
    pub user: String,
    /// Set for a key whose access is not simply its user's.
    pub key: Option<String>,
    pub change: Direction,
    pub subject: String,
    /// The conditions that it is allowed on afterwards, or was until it is lost.
    pub conditions: Vec<String>,
    pub reason: String,
    /// The file and line of the rule that `reason` names.
    pub place: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Gains,
    Loses,
    /// On other conditions than before.
    Keeps,
}

pub struct AccessChanges {
    pub changes: Vec<AccessChange>,
    /// The servers that they concern and that are not locked.
    pub unlocked: Vec<String>,
}

/// Whom a line of the plan is about.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct AccountName {
    user: String,
    key: Option<String>,
}

struct Account {
    principal: Arc<Principal>,
    /// A key that may do just what its user may.
    follows_user: bool,
}

/// An account in one configuration.
#[derive(Clone, Copy)]
struct Side<'a> {
    table: &'a Table,
    who: &'a Principal,
}

struct Reason {
    text: String,
    rule: Option<Arc<Rule>>,
}

pub fn access_changes(configurations: Pair<&Arc<Desired>>) -> AccessChanges {
    let subjects = PlanSubjects::new(configurations);
    let tables = subjects.compile(configurations);
    let nobody = tables.as_ref().map(|table| table.principal_with_roles(None, &[]));
    let accounts = Pair {
        before: accounts(&tables.before, &nobody.before),
        after: accounts(&tables.after, &nobody.after),
    };
    let mut changed_rules = ChangedRules::new(tables.as_ref());
    let mut changes = Vec::new();
    let mut unlocked = BTreeSet::new();
    for (name, account) in accounts.by_name() {
        let account = account.as_ref().map(Option::as_ref);
        // Such a key's line under "accounts" and its user's lines here say all that there is to say.
        if account.present().all(|account| account.follows_user) {
            continue;
        }
        let before = Side::new(&tables.before, account.before, &nobody.before);
        let after = Side::new(&tables.after, account.after, &nobody.after);
        for index in possibly_changed(before.who, after.who, &mut changed_rules) {
            let (change, conditions, reason) =
                match (before.conditions(index), after.conditions(index)) {
                    (None, Some(new)) => (Direction::Gains, new, after.why_allowed(index)),
                    (Some(old), Some(new)) if old != new => {
                        (Direction::Keeps, new, after.why_allowed(index))
                    }
                    (Some(old), None) if account.after.is_none() => {
                        (Direction::Loses, old, name.why_removed())
                    }
                    (Some(old), None) => (Direction::Loses, old, why_lost(before, after, index)),
                    _ => continue,
                };
            let subject = &subjects.all[index];
            if subjects.placeholders.contains(subject) {
                unlocked.insert(subject.server.clone());
            }
            let suffix = if subject.stands_for_read_only { " (read-only tools)" } else { "" };
            changes.push(AccessChange {
                user: name.user.clone(),
                key: name.key.clone(),
                change,
                subject: format!("{}{suffix}", after.subject(index)),
                conditions,
                reason: reason.text,
                place: reason.rule.map(|rule| rule.place.to_string()),
            });
        }
    }
    AccessChanges { changes, unlocked: unlocked.into_iter().collect() }
}

/// Everyone who may call. `nobody` is a principal with no rights.
fn accounts(table: &Table, nobody: &Arc<Principal>) -> Vec<(AccountName, Account)> {
    let desired = &table.desired;
    let mut all = Vec::new();
    let mut add = |user: &str, key: Option<&str>, account| {
        all.push((AccountName { user: user.into(), key: key.map(String::from) }, account));
    };
    if let Ok(principal) = table.principal(&Credential::Nothing { is_local: true }) {
        add(ANONYMOUS, None, Account::new(principal));
    }
    if desired.settings.has_roles_claim() {
        for role in &desired.roles {
            let principal = table.principal_with_roles(None, std::slice::from_ref(&role.name));
            add(
                &format!("anyone whose token has the role {}", role.name),
                None,
                Account::new(principal),
            );
        }
    }
    for user in &desired.users {
        if let Ok(principal) = table.principal(&Credential::User(user.name.as_str().into())) {
            add(&user.name, None, Account::new(principal));
        }
        for key in &user.keys {
            let account = match table.principal(&Credential::Key(key.sha256)) {
                Ok(principal) if principal.scopes.mcp => {
                    Account { principal, follows_user: Arc::ptr_eq(&key.rights, &user.rights) }
                }
                _ => Account::new(nobody.clone()),
            };
            add(&user.name, Some(&key.name), account);
        }
    }
    all
}

/// The entries that only one side lists, and those whose conditions may differ. In order.
fn possibly_changed(
    before: &Principal,
    after: &Principal,
    changed_rules: &mut ChangedRules,
) -> impl Iterator<Item = usize> + use<> {
    let mut indices = before.listed() ^ after.listed();
    let mut kept = before.listed() & after.listed();
    // Unless a whole allow list has come or gone, only a changed rule changes a condition.
    if before.rights.allow_lists().count() == after.rights.allow_lists().count() {
        let rights = Pair { before: &*before.rights, after: &*after.rights };
        kept = &kept & &changed_rules.entries(rights);
    }
    let kept = kept.into_ones();
    indices
        .extend(kept.filter(|&index| before.is_conditional(index) || after.is_conditional(index)));
    indices.into_ones()
}

fn why_lost(before: Side, after: Side, index: usize) -> Reason {
    if !after.table.entries[index].is_offered {
        return Reason::new("no longer offered");
    }
    let decision = after.table.decide(after.who, index, None);
    if decision.verdict != Verdict::Denied {
        return Reason::new("for lack of their own credential");
    }
    if let Some(rule) = decision.rule {
        return Reason { text: format!("denied by {}", rule.owner), rule: Some(rule) };
    }
    if before.subject(index).read_only != after.subject(index).read_only {
        return Reason::new("its read-only annotation changed");
    }
    let is_kept = |old: &Arc<Rule>| {
        let mut remaining = after.who.rights.allows_covering(after.subject(index));
        remaining.any(|new| new == old && new.owner == old.owner)
    };
    match before.who.rights.allows_covering(before.subject(index)).find(|old| !is_kept(old)) {
        Some(removed) => Reason::new(format!("no longer allowed by {}", removed.owner)),
        None => Reason::new("no rule allows it now"),
    }
}

impl<'a> Side<'a> {
    fn new(table: &'a Table, account: Option<&'a Account>, nobody: &'a Arc<Principal>) -> Self {
        Self { table, who: account.map_or(nobody, |account| &account.principal) }
    }

    fn subject(self, index: usize) -> Subject<'a> {
        self.table.entries[index].subject()
    }

    /// `None` if the entry may not be used at all.
    fn conditions(self, index: usize) -> Option<Vec<String>> {
        self.who.lists(index).then(|| describe_conditions(&self.who.rights, self.subject(index)))
    }

    fn why_allowed(self, index: usize) -> Reason {
        // The last list is the narrowest: a key's own, if it has one.
        let narrowest = self.who.rights.allow_lists().last().into_iter();
        let covering = narrowest.flat_map(|list| list.covering(self.subject(index)));
        match covering.min_by_key(|rule| rule.when.is_some()) {
            Some(rule) => {
                Reason { text: format!("through {}", rule.owner), rule: Some(rule.clone()) }
            }
            None => Reason::new("since the gateway has no users"),
        }
    }
}

/// All of these must hold for a call to be allowed. Each `when` comes before each `unless`.
fn describe_conditions(rights: &Rights, subject: Subject) -> Vec<String> {
    let mut conditions = BTreeSet::new();
    for list in rights.allow_lists() {
        let covering = list.covering(subject);
        // `None` if one of the rules allows it on no condition.
        let alternatives: Option<BTreeSet<_>> =
            covering.map(|rule| Some(rule.when.as_ref()?.source())).collect();
        if let Some(alternatives) = alternatives {
            conditions.insert(format!("when {}", Vec::from_iter(alternatives).join(" or ")));
        }
    }
    for condition in rights.denies_covering(subject).filter_map(|rule| rule.when.as_ref()) {
        conditions.insert(format!("unless {}", condition.source()));
    }
    conditions.into_iter().rev().collect()
}

impl AccountName {
    fn why_removed(&self) -> Reason {
        Reason::new(match self.key {
            Some(_) => "the key is removed",
            None if self.user == ANONYMOUS => "callers now need a key",
            None => "the user is removed",
        })
    }
}

impl Account {
    fn new(principal: Arc<Principal>) -> Self {
        Self { principal, follows_user: false }
    }
}

impl Reason {
    fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), rule: None }
    }
}
