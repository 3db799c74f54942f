//! One line for the log on what a new configuration changed.

use std::collections::BTreeMap;

use super::fleet::Changes;
use crate::config::{Desired, Entry, LOCK_FILE};
use crate::review::count;

const MOST_NAMED: usize = 5;

pub fn of(before: Option<&Desired>, after: &Desired, changes: &Changes) -> String {
    let mut parts = Vec::new();
    let mut say = |what: &str, names: Vec<&str>| {
        let more = names.len().saturating_sub(MOST_NAMED);
        let named = names[..names.len() - more].join(", ");
        match more {
            _ if names.is_empty() => {}
            0 => parts.push(format!("{what} {named}")),
            _ => parts.push(format!("{what} {named} and {more} more")),
        }
    };
    for (verb, servers) in [
        ("starting", &changes.started),
        ("restarting", &changes.restarted),
        ("stopping", &changes.stopped),
    ] {
        say(verb, servers.iter().map(|name| &**name).collect());
    }
    if let Some(before) = before {
        say("changed server", reshaped(before, after, changes));
        for ((kind, old), (_, new)) in entries(before).into_iter().zip(entries(after)) {
            let changed =
                new.iter().filter(|(name, entry)| old.get(*name).is_some_and(|it| it != *entry));
            say(&format!("added {kind}"), only_in(&new, &old));
            say(&format!("changed {kind}"), changed.map(|(name, _)| name.as_str()).collect());
            say(&format!("removed {kind}"), only_in(&old, &new));
        }
        say("changed", Vec::from_iter((before.lock != after.lock).then_some(LOCK_FILE)));
    }
    let totals = [
        (after.tools.len(), "declared tool"),
        (after.servers.len(), "server"),
        (after.users.len(), "user"),
    ];
    parts.push(totals.map(|(number, noun)| count(number, noun)).join(", "));
    parts.join("; ")
}

/// Declared tools have no entry here: for thousands of them it would cost too much to keep.
type Entries<'a> = BTreeMap<String, Option<&'a Entry>>;

fn entries(desired: &Desired) -> [(&'static str, Entries<'_>); 4] {
    let keys = desired.users.iter().flat_map(|user| {
        user.keys.iter().map(|key| (format!("{}/{}", user.name, key.name), Some(&key.entry)))
    });
    [
        ("tool", desired.tools.iter().map(|tool| (tool.name.clone(), None)).collect()),
        ("role", desired.roles.iter().map(|it| (it.name.clone(), Some(&it.entry))).collect()),
        ("user", desired.users.iter().map(|it| (it.name.clone(), Some(&it.entry))).collect()),
        ("key", keys.collect()),
    ]
}

fn only_in<'a>(these: &'a Entries, others: &Entries) -> Vec<&'a str> {
    these.keys().filter(|name| !others.contains_key(*name)).map(String::as_str).collect()
}

/// The servers whose entries changed in a way that needs no restart.
fn reshaped<'a>(before: &Desired, after: &'a Desired, changes: &Changes) -> Vec<&'a str> {
    let touched = [&changes.started, &changes.restarted, &changes.stopped];
    let is_touched = |name: &str| touched.into_iter().flatten().any(|it| **it == *name);
    let changed = after
        .servers
        .iter()
        .filter(|new| before.server(&new.name).is_some_and(|old| old.entry != new.entry));
    changed.map(|server| &*server.name).filter(|name| !is_touched(name)).collect()
}
