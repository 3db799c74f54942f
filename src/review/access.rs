//! The access that each user and key gains or loses.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use serde::{Deserialize, Serialize};

use super::answer::is_open;
use super::plan::pair;
use crate::config::{ANONYMOUS, Desired, Resolved};
use crate::policy::{Kind, Resolver, Rights, Rule, Subject};

#[derive(Serialize, Deserialize)]
pub struct AccessChange {
    pub user: String,
    /// Set for a key whose access is not simply its user's.
    pub key: Option<String>,
    pub change: Change,
    pub subject: String,
    /// The conditions that it is allowed on afterwards, or was until it is lost.
    pub conditions: Vec<String>,
    pub reason: String,
    /// The file and line of the rule that `reason` names.
    pub place: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Gains,
    Loses,
    /// On other conditions than before.
    Keeps,
}

/// Something that either side offers: its server, its kind, its name, and for a stand-in whether
/// it stands for read-only tools.
type Name = (String, Kind, String, bool);

/// One configuration's view of the things that either offers.
struct Side<'a> {
    subjects: Vec<Subject<'a>>,
    offered: FixedBitSet,
    /// The things that need a user's own credential, with the users who have one.
    personal: Vec<(FixedBitSet, BTreeSet<&'a str>)>,
}

/// The changes, and the unlocked servers that they concern.
pub fn changes(before: &Desired, after: &Desired) -> (Vec<AccessChange>, Vec<String>) {
    let known = [before, after].map(known);
    let stand_ins = stand_ins([before, after]);
    let names: BTreeSet<&Name> = known.iter().flat_map(BTreeMap::keys).chain(&stand_ins).collect();
    let names = Vec::from_iter(names);
    let sides = [
        Side::new(before, &names, [&known[0], &known[1]]),
        Side::new(after, &names, [&known[1], &known[0]]),
    ];
    let mut resolvers = sides.each_ref().map(|side| Resolver::new(&side.subjects));

    let (mut changes, mut unlocked) = (Vec::new(), BTreeSet::new());
    for ((user, key), holders) in pair([before, after].map(holders)) {
        let [old, new] = holders.clone().map(Option::unwrap_or_default);
        // Such a key's line under "accounts" and its user's lines here say all that there is to say.
        if holders.iter().flatten().all(|holder| holder.follows_user) {
            continue;
        }
        let rights = [&*old.rights, &*new.rights];
        let grants = [0, 1].map(|side| resolvers[side].resolve(rights[side]));
        let usable = [0, 1].map(|side| sides[side].usable(&user, grants[side].listed()));
        let mut suspects = &usable[0] ^ &usable[1];
        suspects.extend(
            usable[0]
                .intersection(&usable[1])
                .filter(|&index| grants.iter().any(|grant| grant.is_conditional(index))),
        );
        for index in suspects.ones() {
            let subjects = [0, 1].map(|side| sides[side].subjects[index]);
            let [was, is] = [0, 1].map(|side| {
                usable[side].contains(index).then(|| conditions(rights[side], subjects[side]))
            });
            let (change, conditions, (reason, rule)) = match (was, is) {
                (None, Some(is)) => (Change::Gains, is, granted(rights[1], subjects[1])),
                (Some(was), Some(is)) if was != is => {
                    (Change::Keeps, is, granted(rights[1], subjects[1]))
                }
                (Some(was), None) if holders[1].is_none() => {
                    (Change::Loses, was, (gone(&key, &user), None))
                }
                (Some(was), None) => (Change::Loses, was, sides[1].lost(index, rights, subjects)),
                _ => continue,
            };
            let (server, .., read_only) = names[index];
            unlocked.extend(stand_ins.contains(names[index]).then_some(server));
            changes.push(AccessChange {
                user: user.clone(),
                key: key.clone(),
                change,
                subject: format!(
                    "{}{}",
                    subjects[1],
                    if *read_only { " (read-only tools)" } else { "" }
                ),
                conditions,
                reason,
                place: rule.map(|rule| rule.place.to_string()),
            });
        }
    }
    (changes, unlocked.into_iter().cloned().collect())
}

/// What the files and the lockfile list, each with whether it is read-only.
fn known(desired: &Desired) -> BTreeMap<Name, bool> {
    let offers = desired.offers().into_iter().filter(|offer| !offer.hidden);
    offers
        .map(|offer| ((offer.server.into(), offer.kind, offer.name.into(), false), offer.read_only))
        .collect()
}

/// For a server that is not locked, each pattern that is written about it stands for what it
/// matches, and `*` for the rest.
fn stand_ins(sides: [&Desired; 2]) -> BTreeSet<Name> {
    let all_rights = sides
        .iter()
        .flat_map(|desired| holders(desired).into_iter().map(|(_, holder)| holder.rights));
    let all_rights = Vec::from_iter(all_rights);
    let rules: HashSet<&Arc<Rule>> = all_rights.iter().flat_map(|rights| rights.rules()).collect();
    let mut names = BTreeSet::new();
    let pairs =
        pair(sides.map(|desired| desired.servers.iter().map(|server| (&server.name, server))));
    for (name, servers) in pairs {
        let servers = || servers.iter().flatten();
        // When a server is first locked, its list is the best guess for the time before too.
        if servers().next_back().is_some_and(|server| server.pin.is_some()) {
            continue;
        }
        let about = || rules.iter().filter(|rule| rule.target.server.matches(name));
        let mut entries = vec![(Kind::Tool, "*")];
        entries.extend(
            about()
                .filter_map(|rule| rule.target.entry.as_ref())
                .map(|(kind, name)| (*kind, name.as_str())),
        );
        let patterns =
            servers().flat_map(|server| server.expose.iter().flatten().chain(&server.hide));
        entries.extend(patterns.map(|pattern| {
            let named = [Kind::Prompt, Kind::Resource]
                .into_iter()
                .find_map(|kind| Some((kind, pattern.as_str().strip_prefix(kind.prefix())?)));
            named.unwrap_or((Kind::Tool, pattern.as_str()))
        }));
        let by_annotation = about().any(|rule| rule.read_only.is_some());
        for (kind, entry) in entries {
            names.insert((name.clone(), kind, entry.to_owned(), false));
            names.extend(
                (by_annotation && kind == Kind::Tool)
                    .then(|| (name.clone(), kind, entry.to_owned(), true)),
            );
        }
    }
    names
}

impl<'a> Side<'a> {
    fn new(
        desired: &'a Desired,
        names: &[&'a Name],
        [known, other]: [&BTreeMap<Name, bool>; 2],
    ) -> Self {
        let servers: BTreeMap<&str, _> =
            desired.servers.iter().map(|server| (&*server.name, server)).collect();
        let mut offered = FixedBitSet::with_capacity(names.len());
        let mut subjects = Vec::new();
        for (index, &name @ (server, kind, entry, stands_for_read_only)) in names.iter().enumerate()
        {
            let read_only =
                known.get(name).or(other.get(name)).copied().unwrap_or(*stands_for_read_only);
            subjects.push(Subject { server, kind: *kind, name: entry, read_only });
            let is_offered = match servers.get(&**server) {
                Some(server) if server.disabled_reason().is_some() => false,
                Some(server) if server.pin.is_none() => !server.hides(*kind, entry),
                _ => known.contains_key(name),
            };
            offered.set(index, is_offered);
        }
        let mut personal = Vec::new();
        let mut add = |users: BTreeSet<&'a str>, is_it: &dyn Fn(&Subject) -> bool| {
            let mut things = FixedBitSet::with_capacity(subjects.len());
            things.extend(
                subjects
                    .iter()
                    .enumerate()
                    .filter(|(_, subject)| is_it(subject))
                    .map(|(index, _)| index),
            );
            personal.push((things, users));
        };
        for server in &desired.servers {
            if server.is_per_user() {
                let users = desired.users.iter().map(|user| &*user.name);
                add(
                    users.filter(|user| !server.lacks_credential(Some(user))).collect(),
                    &|subject| subject.server == server.name,
                );
            }
        }
        for tool in &desired.tools {
            if let Resolved::PerUser(users) = &tool.backend {
                add(users.keys().map(|user| &**user).collect(), &|subject| {
                    subject.name == tool.name && subject.server == tool.server
                });
            }
        }
        Self { subjects, offered, personal }
    }

    fn usable(&self, user: &str, listed: &FixedBitSet) -> FixedBitSet {
        let mut usable = listed & &self.offered;
        for (things, _) in self.personal.iter().filter(|(_, users)| !users.contains(user)) {
            usable.difference_with(things);
        }
        usable
    }

    fn lost<'r>(
        &self,
        index: usize,
        [old, new]: [&'r Rights; 2],
        [was, subject]: [Subject; 2],
    ) -> (String, Option<&'r Arc<Rule>>) {
        if !self.offered.contains(index) {
            return ("no longer offered".into(), None);
        }
        if let Some(rule) = new.denials(subject).find(|rule| rule.when.is_none()) {
            return (format!("denied by {}", rule.owner), Some(rule));
        }
        if new.lists(subject) {
            return ("for lack of their own credential".into(), None);
        }
        let former = old.candidates(was).find(|rule| {
            !new.candidates(subject).any(|kept| kept == *rule && kept.owner == rule.owner)
        });
        match former {
            _ if was.read_only != subject.read_only => {
                ("its read-only annotation changed".into(), None)
            }
            Some(rule) => (format!("no longer allowed by {}", rule.owner), None),
            None => ("no rule allows it now".into(), None),
        }
    }
}

#[derive(Clone)]
struct Holder {
    rights: Arc<Rights>,
    /// A key that may do just what its user may.
    follows_user: bool,
}

impl Default for Holder {
    fn default() -> Self {
        Self { rights: Rights::union([]).into(), follows_user: false }
    }
}

/// Everyone who may call, as a user and perhaps a key.
fn holders(desired: &Desired) -> Vec<((String, Option<String>), Holder)> {
    let holder = |rights: &Arc<Rights>| Holder { rights: rights.clone(), follows_user: false };
    let mut all = Vec::new();
    if is_open(desired) {
        all.push(((ANONYMOUS.into(), None), holder(&Rights::everything().into())));
    }
    for role in &desired.roles {
        if desired.settings.anonymous.as_ref() == Some(&role.name) {
            all.push(((ANONYMOUS.into(), None), holder(&role.rights)));
        }
        if desired.settings.oidc.as_ref().is_some_and(|oidc| oidc.roles_claim.is_some()) {
            all.push((
                (format!("anyone whose token has the role {}", role.name), None),
                holder(&role.rights),
            ));
        }
    }
    for user in &desired.users {
        all.push(((user.name.clone(), None), holder(&user.rights)));
        for key in &user.keys {
            let follows_user = Arc::ptr_eq(&key.rights, &user.rights);
            let own = if key.scopes.mcp {
                Holder { rights: key.rights.clone(), follows_user }
            } else {
                Holder::default()
            };
            all.push(((user.name.clone(), Some(key.name.clone())), own));
        }
    }
    all
}

/// All of these must hold for a call to be allowed.
fn conditions(rights: &Rights, subject: Subject) -> Vec<String> {
    let mut conditions = BTreeSet::new();
    for gate in rights.gates() {
        let ways = gate.iter().filter(|rule| rule.covers(subject));
        let ways: Option<BTreeSet<_>> =
            ways.map(|rule| Some(rule.when.as_ref()?.source())).collect();
        conditions.extend(ways.map(|ways| format!("when {}", Vec::from_iter(ways).join(" or "))));
    }
    let denials = rights.denials(subject).filter_map(|rule| rule.when.as_ref());
    conditions.extend(denials.map(|when| format!("unless {}", when.source())));
    conditions.into_iter().rev().collect()
}

fn granted<'r>(rights: &'r Rights, subject: Subject) -> (String, Option<&'r Arc<Rule>>) {
    // The last list is the narrowest: a key's own, if it has one.
    let rules =
        rights.gates().last().unwrap_or_default().iter().filter(|rule| rule.covers(subject));
    match rules.min_by_key(|rule| rule.when.is_some()) {
        Some(rule) => (format!("through {}", rule.owner), Some(rule)),
        None => ("since no role is defined".into(), None),
    }
}

fn gone(key: &Option<String>, user: &str) -> String {
    match key {
        Some(_) => "the key is removed".into(),
        None if user == ANONYMOUS => "callers now need a key".into(),
        None => "the user is removed".into(),
    }
}
