//! The access that each user and key gains or loses: the difference between two offline tables.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::accounts::{Account, AccountName, accounts};
use super::changed_rules::ChangedRules;
use super::guard_changes::{GuardChanges, describe_guards};
use super::pair::Pair;
use super::subjects::PlanSubjects;
use super::text::condition_text;
use crate::config::Desired;
use crate::policy::{ANONYMOUS, Rights, Rule, Subject, SubjectKind};
use crate::table::{Principal, Table, Target, Verdict};

#[derive(Serialize, Deserialize)]
pub struct AccessChange {
    pub user: String,
    /// Set for a key whose access is not simply its user's.
    pub key: Option<String>,
    pub change: Direction,
    pub subject: String,
    /// It is a tool that is not annotated as read-only. False for a pattern, of which that is unknown.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub writes: bool,
    /// Set if it stays allowed, and only this use of it comes or goes, such as "without approval".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub how: Option<String>,
    /// The conditions that it is allowed on afterwards, or was until it is lost.
    pub conditions: Vec<String>,
    pub reason: String,
    /// The file and line of the rule that `reason` names.
    pub place: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
    let mut guard_changes = GuardChanges::new(tables.as_ref());
    let mut changes = Vec::new();
    let mut unlocked = BTreeSet::new();
    for (name, account) in accounts.by_name() {
        let account = account.as_ref().map(Option::as_ref);
        changes.extend(admin_scope_change(&name, account));
        // Such a key's line under "accounts" and its user's lines here say all that there is to say.
        if account.present().all(|account| account.follows_user) {
            continue;
        }
        let before = Side::new(&tables.before, account.before, &nobody.before);
        let after = Side::new(&tables.after, account.after, &nobody.after);
        let principals = Pair { before: before.who, after: after.who };
        let mut add = |index: usize, change, how, conditions, reason: Reason| {
            let subject = &subjects.all[index];
            let is_pattern = subjects.placeholders.contains(subject);
            let Subject { kind, read_only, .. } = match change {
                Direction::Loses => before.subject(index),
                Direction::Gains | Direction::Keeps => after.subject(index),
            };
            if is_pattern {
                unlocked.insert(subject.server.clone());
            }
            changes.push(AccessChange {
                user: name.user.clone(),
                key: name.key.clone(),
                change,
                subject: subject.to_string(),
                writes: kind == SubjectKind::Tool && !read_only && !is_pattern,
                how,
                conditions,
                reason: reason.text,
                place: reason.rule.map(|rule| rule.place.to_string()),
            });
        };
        for index in possibly_changed(before, after, &mut changed_rules) {
            match (before.conditions(index), after.conditions(index)) {
                (None, Some(mut new)) => {
                    new.extend(describe_guards(&after.who.rights, after.subject(index)));
                    add(index, Direction::Gains, None, new, after.why_allowed(index));
                }
                (Some(old), Some(new)) => {
                    if old != new {
                        add(index, Direction::Keeps, None, new.clone(), after.why_allowed(index));
                    }
                    for change in guard_changes.of(principals, index) {
                        let direction =
                            if change.is_gain { Direction::Gains } else { Direction::Loses };
                        let reason = Reason { text: change.reason, rule: change.rule };
                        add(index, direction, Some(change.how), new.clone(), reason);
                    }
                }
                (Some(old), None) if account.after.is_none() => {
                    add(index, Direction::Loses, None, old, name.why_removed());
                }
                (Some(old), None) => {
                    add(index, Direction::Loses, None, old, why_lost(before, after, index))
                }
                (None, None) => {}
            }
        }
    }
    AccessChanges { changes, unlocked: unlocked.into_iter().collect() }
}

fn admin_scope_change(name: &AccountName, account: Pair<Option<&Account>>) -> Option<AccessChange> {
    let (change, reason) = match account.map(|it| it.is_some_and(|it| it.is_above_rules)).both() {
        [false, true] => (Direction::Gains, "which puts it above every rule"),
        [true, false] => (Direction::Loses, "which put it above every rule"),
        _ => return None,
    };
    Some(AccessChange {
        user: name.user.clone(),
        key: name.key.clone(),
        change,
        subject: "the admin API beside MCP".into(),
        writes: false,
        how: None,
        conditions: Vec::new(),
        reason: reason.into(),
        place: None,
    })
}

/// The entries that only one side lists, and those whose conditions, guards or labels may differ.
/// In order.
fn possibly_changed(
    before: Side,
    after: Side,
    changed_rules: &mut ChangedRules,
) -> impl Iterator<Item = usize> + use<> {
    let mut indices = before.who.listed() ^ after.who.listed();
    let mut kept = before.who.listed() & after.who.listed();
    let rights = Pair { before: &*before.who.rights, after: &*after.who.rights };
    // Unless a whole allow list has come or gone, only a changed rule changes a condition.
    if rights.before.allow_lists().count() == rights.after.allow_lists().count() {
        kept = &kept & &changed_rules.entries(rights);
    }
    indices
        .extend(kept.into_ones().filter(|&it| before.is_restricted(it) || after.is_restricted(it)));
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

    /// Whether a condition, a guard or a label covers the entry.
    fn is_restricted(self, index: usize) -> bool {
        let Self { table, who } = self;
        who.is_conditional(index)
            || table.may_guard(who, Target::Entry(index))
            || !table.labels_of(who, Target::Entry(index), None).is_empty()
    }

    /// `None` if the entry may not be used at all.
    fn conditions(self, index: usize) -> Option<Vec<String>> {
        self.who.lists(index).then(|| {
            let needs_allow = self.table.tool_behind(self.who, index).is_none();
            describe_conditions(&self.who.rights, self.subject(index), needs_allow)
        })
    }

    fn why_allowed(self, index: usize) -> Reason {
        if let Some(tool) = self.table.tool_behind(self.who, index) {
            let text = format!("as the page of {}", self.subject(tool));
            return Reason { text, ..self.why_allowed(tool) };
        }
        // The last list is the narrowest: a key's own, if it has one.
        let narrowest = self.who.rights.allow_lists().last().into_iter();
        let covering = narrowest.flat_map(|list| list.covering(self.subject(index)));
        match covering.min_by_key(|rule| rule.is_conditional()) {
            Some(rule) => {
                Reason { text: format!("through {}", rule.owner), rule: Some(rule.clone()) }
            }
            None => Reason::new("since the gateway has no users"),
        }
    }
}

/// All of these must hold for a call to be allowed. Each `when` comes before each `unless`.
fn describe_conditions(rights: &Rights, subject: Subject, needs_allow: bool) -> Vec<String> {
    let mut conditions = BTreeSet::new();
    for list in rights.allow_lists().filter(|_| needs_allow) {
        let covering = list.covering(subject);
        // `None` if one of the rules allows it on no condition.
        let alternatives: Option<BTreeSet<_>> = covering.map(|rule| condition_text(rule)).collect();
        if let Some(alternatives) = alternatives {
            conditions.insert(format!("when {}", Vec::from_iter(alternatives).join(" or ")));
        }
    }
    for condition in rights.denies_covering(subject).filter_map(|rule| condition_text(rule)) {
        conditions.insert(format!("unless {condition}"));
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

impl Reason {
    fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), rule: None }
    }
}
