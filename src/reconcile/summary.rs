//! One line for the log on what a new configuration changed.

use std::collections::{BTreeMap, HashSet};

use super::fleet::ServerChanges;
use super::name_list::name_list;
use crate::config::{Desired, Entry, LOCK_FILE};
use crate::review::count;

/// Such as `restarting github; added user ann; 0 declared tools, 2 servers, 1 user`.
///
/// `before` is `None` for the first configuration.
pub fn summarize(before: Option<&Desired>, after: &Desired, changes: &ServerChanges) -> String {
    let mut parts = Vec::new();
    add_part(&mut parts, "starting", &changes.started);
    add_part(&mut parts, "restarting", &changes.restarted);
    add_part(&mut parts, "stopping", &changes.stopped);
    if let Some(before) = before {
        add_part(&mut parts, "changed server", &changed_without_restart(before, after, changes));
        add_entry_changes(&mut parts, "tool", &tools(before), &tools(after));
        add_entry_changes(&mut parts, "role", &roles(before), &roles(after));
        add_entry_changes(&mut parts, "user", &users(before), &users(after));
        add_entry_changes(&mut parts, "key", &keys(before), &keys(after));
        if before.lock != after.lock {
            parts.push(format!("changed {LOCK_FILE}"));
        }
    }
    let totals = [
        (after.tools.len(), "declared tool"),
        (after.servers.len(), "server"),
        (after.users.len(), "user"),
    ];
    parts.push(totals.map(|(number, noun)| count(number, noun)).join(", "));
    parts.join("; ")
}

/// Adds `label` and the first few names, unless there are none.
fn add_part(parts: &mut Vec<String>, label: &str, names: &[impl AsRef<str>]) {
    if !names.is_empty() {
        parts.push(format!("{label} {}", name_list(names)));
    }
}

/// The servers whose entries changed in a way that needs no restart.
fn changed_without_restart<'a>(
    before: &Desired,
    after: &'a Desired,
    changes: &ServerChanges,
) -> Vec<&'a str> {
    let reported = changes.started.iter().chain(&changes.restarted).chain(&changes.stopped);
    let reported: HashSet<&str> = reported.map(AsRef::as_ref).collect();
    let mut names = Vec::new();
    for server in &after.servers {
        let has_changed = before.server(&server.name).is_some_and(|old| old.entry != server.entry);
        if has_changed && !reported.contains(server.name.as_str()) {
            names.push(server.name.as_str());
        }
    }
    names
}

/// Entries as the files write them, by name.
type Entries<'a> = BTreeMap<String, Option<&'a Entry>>;

fn add_entry_changes(parts: &mut Vec<String>, kind: &str, old: &Entries, new: &Entries) {
    let mut added = Vec::new();
    let mut changed = Vec::new();
    for (name, entry) in new {
        match old.get(name) {
            None => added.push(name),
            Some(old_entry) if old_entry != entry => changed.push(name),
            Some(_) => {}
        }
    }
    let removed: Vec<_> = old.keys().filter(|name| !new.contains_key(*name)).collect();
    add_part(parts, &format!("added {kind}"), &added);
    add_part(parts, &format!("changed {kind}"), &changed);
    add_part(parts, &format!("removed {kind}"), &removed);
}

/// Declared tools do not keep their entries, which would cost too much memory for thousands of
/// them. So a tool is reported as added or removed, but never as changed.
fn tools(desired: &Desired) -> Entries<'_> {
    desired.tools.iter().map(|tool| (tool.merged_name(), None)).collect()
}

fn roles(desired: &Desired) -> Entries<'_> {
    desired.roles.iter().map(|role| (role.name.clone(), Some(&role.entry))).collect()
}

fn users(desired: &Desired) -> Entries<'_> {
    desired.users.iter().map(|user| (user.name.clone(), Some(&user.entry))).collect()
}

fn keys(desired: &Desired) -> Entries<'_> {
    let mut keys = Entries::new();
    for user in &desired.users {
        for key in &user.keys {
            keys.insert(format!("{}/{}", user.name, key.name), Some(&key.entry));
        }
    }
    keys
}
