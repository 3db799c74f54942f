//! Changes of access that can be said in one line: those of one server, for one reason.

use std::collections::HashMap;

use super::access_changes::AccessChange;
use super::accounts::caller_name;

/// Up to this many changes keep a line each.
const MAX_UNGROUPED: usize = 5;

/// Callers who all gain, lose or keep the same things of one server, in the same way.
pub struct AccessGroup<'a> {
    pub callers: Vec<String>,
    /// Those of the first caller. Never empty.
    pub changes: Vec<&'a AccessChange>,
}

pub fn server_of(change: &AccessChange) -> &str {
    change.subject.split_once('/').map_or(&change.subject, |(server, _)| server)
}

pub fn name_in_server(change: &AccessChange) -> &str {
    change.subject.split_once('/').map_or(&change.subject, |(_, name)| name)
}

/// In the order of each group's first change.
pub fn group_access(changes: &[AccessChange]) -> Vec<AccessGroup<'_>> {
    let mut of_one_caller = group_by(changes, |&it| (&it.user, &it.key, manner(it)));
    // The changes are all in one slice, so their addresses are their order.
    of_one_caller.sort_by_key(|changes| std::ptr::from_ref(changes[0]));
    let alike = group_by(of_one_caller, |changes| {
        let subjects: Vec<_> = changes.iter().map(|&it| (&it.subject, &it.place)).collect();
        (manner(changes[0]), subjects)
    });
    let name = |change: &AccessChange| caller_name(&change.user, change.key.as_deref());
    let mut groups = Vec::new();
    for mut by_caller in alike {
        if by_caller.len() * by_caller[0].len() <= MAX_UNGROUPED {
            groups.extend(by_caller.into_iter().flatten().map(AccessGroup::of_one));
        } else {
            let callers = by_caller.iter().map(|changes| name(changes[0])).collect();
            groups.push(AccessGroup { callers, changes: by_caller.swap_remove(0) });
        }
    }
    groups.sort_by_key(|group| std::ptr::from_ref(group.changes[0]));
    groups
}

impl<'a> AccessGroup<'a> {
    pub fn of_one(change: &'a AccessChange) -> Self {
        Self {
            callers: vec![caller_name(&change.user, change.key.as_deref())],
            changes: vec![change],
        }
    }
}

/// All that a group's changes have in common.
fn manner(it: &AccessChange) -> impl Eq + std::hash::Hash {
    (server_of(it), it.change, &it.how, &it.conditions, &it.reason)
}

fn group_by<T, K: Eq + std::hash::Hash>(
    items: impl IntoIterator<Item = T>,
    key_of: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut groups = HashMap::<K, Vec<T>>::new();
    for item in items {
        groups.entry(key_of(&item)).or_default().push(item);
    }
    groups.into_values().collect()
}
