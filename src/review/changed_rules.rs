//! The rules that differ between two configurations. A plan need not look at what none is about.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;

use super::deciders::have_deciders_changed;
use super::pair::Pair;
use crate::config::Desired;
use crate::policy::{Label, Pattern, PatternList, Rights, Rule, RuleList};
use crate::table::Table;

/// Compares each role's rules once, however many users have the role.
pub struct ChangedRules<'a> {
    tables: Pair<&'a Table>,
    /// The entries that rules see differently on the two sides, or that a changed label covers.
    changed_subjects: FixedBitSet,
    have_deciders_changed: bool,
    /// By the addresses of two versions of a list, what the rules cover that only one of them has.
    covered: HashMap<[Option<usize>; 2], FixedBitSet>,
}

impl<'a> ChangedRules<'a> {
    pub fn new(tables: Pair<&'a Table>) -> Self {
        let pairs = tables.before.entries.iter().zip(tables.after.entries.iter()).enumerate();
        let changed = pairs.filter(|(_, (before, after))| before.subject() != after.subject());
        let mut changed_subjects: FixedBitSet = changed.map(|(index, _)| index).collect();
        let sides = tables.map(|table| &*table.desired);
        for lists in label_lists(sides) {
            changed_subjects.union_with(&covered(tables, lists));
        }
        let have_deciders_changed = have_deciders_changed(sides);
        Self { tables, changed_subjects, have_deciders_changed, covered: HashMap::new() }
    }

    /// Any other entry is covered by the same rules on both sides. The rights must be the tables'.
    pub fn entries(&mut self, rights: Pair<&Rights>) -> FixedBitSet {
        let mut entries = self.changed_subjects.clone();
        let mut changed = Vec::from_iter(rights.map(lists_by_place).by_name().into_values());
        if self.have_deciders_changed {
            let guards = rights.after.guard_list().parts().iter();
            changed.extend(guards.map(|list| Pair { before: None, after: Some(list) }));
        }
        for lists in changed {
            let tables = self.tables;
            entries.union_with(
                self.covered.entry(addresses(lists)).or_insert_with(|| covered(tables, lists)),
            );
        }
        entries
    }
}

/// Each list, under which of the deny, guard and allow lists it is part of, and whose it is.
fn lists_by_place(rights: &Rights) -> Vec<((usize, &str), &Arc<RuleList>)> {
    let mut lists = Vec::new();
    for (position, rules) in [rights.deny_list(), rights.guard_list()]
        .into_iter()
        .chain(rights.allow_lists())
        .enumerate()
    {
        for list in rules.parts() {
            lists.extend(list.rules().first().map(|rule| ((position, &*rule.owner), list)));
        }
    }
    lists
}

fn label_lists(sides: Pair<&Desired>) -> [Pair<Option<&Arc<RuleList>>>; 3] {
    Label::ALL.map(|label| sides.map(|desired| desired.labels.rules(label).parts().first()))
}

fn addresses(lists: Pair<Option<&Arc<RuleList>>>) -> [Option<usize>; 2] {
    lists.map(|list| Some(Arc::as_ptr(list?).addr())).both()
}

/// For each side, the rules that the other lacks.
fn only_on_one_side(lists: Pair<Option<&Arc<RuleList>>>) -> Pair<Vec<&Rule>> {
    let Pair { before, after } = lists.map(|list| -> HashSet<&Rule> {
        list.into_iter().flat_map(|list| list.rules()).map(Arc::as_ref).collect()
    });
    Pair {
        before: before.difference(&after).copied().collect(),
        after: after.difference(&before).copied().collect(),
    }
}

fn covered(tables: Pair<&Table>, lists: Pair<Option<&Arc<RuleList>>>) -> FixedBitSet {
    let mut entries = FixedBitSet::new();
    for (table, rules) in tables.both().into_iter().zip(only_on_one_side(lists).both()) {
        for rule in rules {
            table.add_covered(rule, &mut entries);
        }
    }
    entries
}

/// The servers on which the rules may let somebody do more or less than before.
pub fn servers_with_changed_rules(sides: Pair<&Desired>, changed: &HashSet<&Rule>) -> PatternList {
    let ways_in = sides.map(|desired| {
        let settings = &desired.settings;
        let may_be_open = !desired.has_users() && !desired.has_served_users;
        let is_open = may_be_open && settings.public_url.is_none();
        (is_open, &settings.anonymous, settings.has_roles_claim())
    });
    if ways_in.before != ways_in.after || have_deciders_changed(sides) {
        return [Pattern::new("*")].into_iter().collect();
    }
    let targets = changed.iter().flat_map(|rule| rule.targets());
    let servers: HashSet<_> = targets.map(|(target, _)| &target.server).collect();
    servers.into_iter().cloned().collect()
}

/// The rules that some label, role, user or key has on only one side.
pub fn differing_rules(sides: Pair<&Desired>) -> HashSet<&Rule> {
    let mut seen = HashSet::new();
    let mut changed = HashSet::new();
    for lists in label_lists(sides) {
        changed.extend(only_on_one_side(lists).both().into_iter().flatten());
    }
    for rights in sides.map(rights_by_holder).by_name().into_values() {
        let lists = rights.map(|rights| rights.map(lists_by_place).unwrap_or_default());
        let counts = rights.map(|rights| Some(rights?.allow_lists().count()));
        for lists in lists.by_name().into_values() {
            let mut comparisons = vec![lists];
            // An allow list that comes or goes can take away all that the others allow.
            if counts.before != counts.after {
                comparisons = vec![Pair { before: None, ..lists }, Pair { after: None, ..lists }];
            }
            for lists in comparisons.into_iter().filter(|&lists| seen.insert(addresses(lists))) {
                changed.extend(only_on_one_side(lists).both().into_iter().flatten());
            }
        }
    }
    changed
}

/// By kind of holder, name and key.
fn rights_by_holder(desired: &Desired) -> Vec<((&str, &str, &str), &Rights)> {
    let mut all = Vec::new();
    for role in &desired.roles {
        all.push((("role", role.name.as_str(), ""), &*role.rights));
    }
    for user in &desired.users {
        all.push((("user", &user.name, ""), &user.rights));
        for key in user.keys.iter().filter(|key| key.scopes.mcp) {
            all.push((("key", &user.name, &key.name), &key.rights));
        }
    }
    all
}
