//! How the guards and labels differ, of an entry that a caller may use before and after.
//!
//! A rule that no rule on the other side is as strict as makes a gain if it goes, and a loss if it
//! comes. Conditions are compared as text, so an edited one makes both.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::deciders::Deciders;
use super::pair::Pair;
use super::text::condition_text;
use crate::policy::{Effect, Label, Rights, Rule, Subject};
use crate::table::{Principal, Table};

pub struct GuardChange {
    pub is_gain: bool,
    /// The use of the entry that is gained or lost.
    pub how: String,
    pub reason: String,
    /// The rule that `reason` names, if the new files have it.
    pub rule: Option<Arc<Rule>>,
}

pub struct GuardChanges<'a> {
    tables: Pair<&'a Table>,
    deciders: Deciders<'a>,
}

/// Why no rule on the other side is as strict as one.
enum Gap<'a> {
    NoRule,
    /// This `ask` there holds as often, but that person may decide it.
    Approver(&'a Arc<Rule>, String),
}

impl<'a> GuardChanges<'a> {
    pub fn new(tables: Pair<&'a Table>) -> Self {
        Self { tables, deciders: Deciders::new(tables.map(|table| &*table.desired)) }
    }

    pub fn of(&mut self, who: Pair<&Principal>, index: usize) -> Vec<GuardChange> {
        let Pair { before, after } = Pair {
            before: restrictions(self.tables.before, who.before, index),
            after: restrictions(self.tables.after, who.after, index),
        };
        let caller = who.after.user.as_deref();
        let mut changes: Vec<GuardChange> = Vec::new();
        for (is_gain, rules, others) in [(true, &before, &after), (false, &after, &before)] {
            // A plan words a plain deny's condition by itself.
            for rule in rules.iter().filter(|rule| rule.effect != Effect::Deny || rule.is_guard()) {
                let Some(gap) = self.gap(rule, others, is_gain, caller) else { continue };
                let change = describe(rule, gap, is_gain);
                if !changes.iter().any(|known| known.is_gain == is_gain && known.how == change.how)
                {
                    changes.push(change);
                }
            }
        }
        changes
    }

    /// `None` if one of `others` is as strict as `rule`.
    fn gap<'r>(
        &mut self,
        rule: &Rule,
        others: &[&'r Arc<Rule>],
        is_before: bool,
        caller: Option<&str>,
    ) -> Option<Gap<'r>> {
        let mut gap = Gap::NoRule;
        for &other in others.iter().filter(|other| other.holds_as_often_as(rule)) {
            match (rule.effect, other.effect) {
                (Effect::Ask, Effect::Ask) => {
                    let (here, there) = (&rule.approvers, &other.approvers);
                    let further = if is_before {
                        self.deciders
                            .only_on_one_side(Pair { before: here, after: there }, caller)
                            .after
                    } else {
                        self.deciders
                            .only_on_one_side(Pair { before: there, after: here }, caller)
                            .before
                    };
                    gap = Gap::Approver(other, further?);
                }
                (Effect::Ask, Effect::Deny) => return None,
                (one, another) if one == another => return None,
                _ => {}
            }
        }
        Some(gap)
    }
}

/// The guards, denies and labels' rules that cover an entry.
fn restrictions<'a>(table: &'a Table, who: &'a Principal, index: usize) -> Vec<&'a Arc<Rule>> {
    let subject = table.entries[index].subject();
    let labels = Label::ALL.map(|label| table.desired.labels.rules(label));
    let lists = [who.rights.guard_list(), who.rights.deny_list()].into_iter().chain(labels);
    lists.flat_map(|list| list.covering(subject)).collect()
}

fn describe(rule: &Arc<Rule>, gap: Gap, is_gain: bool) -> GuardChange {
    let by = |rule: &Arc<Rule>| (format!("by `{rule}` in {}", rule.owner), Some(rule.clone()));
    let (reason, cited) = match &gap {
        Gap::Approver(new, _) if is_gain => by(new),
        _ if is_gain => (format!("no longer under `{rule}` in {}", rule.owner), None),
        _ => by(rule),
    };
    let how = match (gap, rule.effect) {
        (Gap::Approver(_, name), _) => format!("with the approval of {name}"),
        (_, Effect::Label(label)) => format!("without the label {label}"),
        (_, Effect::Ask) => format!("without approval{}", occasion(rule)),
        _ => occasion(rule).trim_start().into(),
    };
    GuardChange { is_gain, how, reason, rule: cited }
}

/// When a guard holds, with a space before it. Empty if it always does.
fn occasion(rule: &Rule) -> String {
    let mut text = String::new();
    if !rule.after.is_empty() {
        text += &format!(
            " after {}",
            Vec::from_iter(rule.after.iter().map(Label::as_str)).join(" and ")
        );
    }
    if let Some(condition) = condition_text(rule) {
        text += &format!(" when {condition}");
    }
    text
}

/// The guards of a subject that is newly allowed, worded as its conditions are.
pub fn describe_guards(rights: &Rights, subject: Subject) -> BTreeSet<String> {
    let describe = |rule: &Arc<Rule>| {
        let outcome = if rule.effect == Effect::Ask { "with approval" } else { "not" };
        format!("{outcome}{}", occasion(rule))
    };
    rights.guard_list().covering(subject).map(describe).collect()
}
