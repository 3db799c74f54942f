//! Who may decide an `ask` in one configuration and not in the other.

use std::collections::{BTreeSet, HashMap};

use super::pair::Pair;
use crate::config::Desired;
use crate::policy::{Approvers, distinct_lists};

/// Stands for the admins whom the files do not show.
const ADMINS: &str = "the admins";

pub struct Deciders<'a> {
    sides: Pair<&'a Desired>,
    /// By the `approvers` before and after, those who are only on that side. A role may have many
    /// members, and each of its holders asks about each entry.
    differences: HashMap<[Option<Approvers>; 2], Pair<Difference>>,
}

struct Difference {
    all: BTreeSet<String>,
    only_here: Vec<String>,
}

impl<'a> Deciders<'a> {
    pub fn new(sides: Pair<&'a Desired>) -> Self {
        Self { sides, differences: HashMap::new() }
    }

    /// For each side, somebody who may decide a call of `caller` there, and not on the other.
    pub fn only_on_one_side(
        &mut self,
        approvers: Pair<&Option<Approvers>>,
        caller: Option<&str>,
    ) -> Pair<Option<String>> {
        let key = approvers.map(Clone::clone).both();
        let sets = self.differences.entry(key).or_insert_with(|| {
            let before = resolve(self.sides.before, approvers.before);
            let after = resolve(self.sides.after, approvers.after);
            Pair {
                before: Difference {
                    only_here: (&before - &after).into_iter().collect(),
                    all: before.clone(),
                },
                after: Difference {
                    only_here: (&after - &before).into_iter().collect(),
                    all: after,
                },
            }
        });
        // With no list, the caller decides too.
        let own = approvers.map(|approvers| caller.filter(|_| approvers.is_none()));
        let find = |here: &Difference, own_here: Option<&str>, there: &Difference, own_there| {
            let own_here = own_here.filter(|own| !there.all.contains(*own));
            let mut names = here.only_here.iter().map(String::as_str).chain(own_here);
            names.find(|name| Some(*name) != own_there).map(String::from)
        };
        Pair {
            before: find(&sets.before, own.before, &sets.after, own.after),
            after: find(&sets.after, own.after, &sets.before, own.before),
        }
    }
}

/// Users' names, and names for the groups that may have more members than the files show.
fn resolve(desired: &Desired, approvers: &Option<Approvers>) -> BTreeSet<String> {
    let Some(Approvers { users, roles }) = approvers else {
        let admins = desired.users.iter().filter(|user| user.admin);
        return admins.map(|user| user.name.clone()).chain([ADMINS.into()]).collect();
    };
    if roles.is_empty() {
        return users.iter().cloned().collect();
    }
    let members =
        desired.users.iter().filter(|user| user.roles.iter().any(|it| roles.contains(it)));
    let members = members.map(|user| user.name.clone());
    members.chain(users.clone()).chain(roles.iter().map(|role| format!("role:{role}"))).collect()
}

/// Whether an unchanged `approvers` could stand for other people: the admins differ, or the
/// members of a role that an `ask` names.
pub fn have_deciders_changed(sides: Pair<&Desired>) -> bool {
    let lists =
        distinct_lists(sides.after.all_rights().flat_map(|rights| rights.guard_list().parts()));
    let asks: Vec<_> = lists.flat_map(|list| list.rules()).collect();
    if asks.is_empty() {
        return false;
    }
    let named = asks.iter().filter_map(|ask| ask.approvers.as_ref());
    let named_roles: BTreeSet<_> = named.flat_map(|approvers| &approvers.roles).collect();
    let memberships = sides.map(|desired| {
        let mut all = BTreeSet::new();
        for user in &desired.users {
            let roles = user.roles.iter().filter(|role| named_roles.contains(role));
            all.extend(roles.map(|role| (&user.name, Some(role))));
            all.extend(user.admin.then_some((&user.name, None)));
        }
        all
    });
    memberships.before != memberships.after
}
