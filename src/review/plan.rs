//! What would change if one configuration took the place of another.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::access::{self, AccessChange};
use crate::config::{
    Action, Desired, Difference, Entry, FieldChange, Key, Pin, Resolved, Runtime, Server,
    ServerKind, User, field_changes,
};
use crate::launch::Job;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub version: u32,
    pub access: Vec<AccessChange>,
    pub servers: Vec<ServerChange>,
    /// Tools, prompts and resources, as rules name them.
    pub tools: Vec<Difference>,
    /// Roles, users and keys.
    pub accounts: Vec<Difference>,
    pub settings: Vec<FieldChange>,
    /// Whether Remora itself must be restarted for all of it to apply.
    pub restart_needed: bool,
    /// Servers whose access is given by pattern, because the lockfile does not list their tools.
    pub unlocked: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ServerChange {
    pub name: String,
    pub action: Step,
    pub fields: Vec<FieldChange>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Start,
    Restart,
    /// It changes with no restart.
    Update,
    Stop,
}

impl Plan {
    /// Both must come from offline loads at the same place.
    pub fn between(before: &Desired, after: &Desired) -> anyhow::Result<Self> {
        let is_partial = before.written.is_partial || after.written.is_partial;
        anyhow::ensure!(
            !is_partial,
            "an `include` depends on a variable that is not set, so the plan would be wrong"
        );
        let (access, unlocked) = access::changes(before, after);
        let settings = before.written.settings.changes(&after.written.settings);
        let address = |desired: &Desired| (desired.settings.transport, desired.settings.listen);
        Ok(Self {
            version: FORMAT,
            access,
            servers: servers(before, after, &settings),
            tools: tools(before, after),
            accounts: accounts(before, after),
            settings,
            restart_needed: address(before) != address(after),
            unlocked,
        })
    }

    pub fn is_empty(&self) -> bool {
        let Self { access, servers, tools, accounts, settings, .. } = self;
        access.len() + servers.len() + tools.len() + accounts.len() + settings.len() == 0
    }
}

/// What either side has, by name.
pub(super) fn pair<K: Ord, T>(
    sides: [impl IntoIterator<Item = (K, T)>; 2],
) -> BTreeMap<K, [Option<T>; 2]> {
    let mut pairs = BTreeMap::new();
    for (side, entries) in sides.into_iter().enumerate() {
        for (name, entry) in entries {
            pairs.entry(name).or_insert([None, None])[side] = Some(entry);
        }
    }
    pairs
}

fn server_pairs<'a>(
    before: &'a Desired,
    after: &'a Desired,
) -> BTreeMap<&'a str, [Option<&'a Server>; 2]> {
    pair(
        [before, after]
            .map(|desired| desired.servers.iter().map(|server| (&*server.name, &**server))),
    )
}

fn servers(before: &Desired, after: &Desired, settings: &[FieldChange]) -> Vec<ServerChange> {
    let change = |(name, sides): (&str, [Option<&Server>; 2])| {
        let nothing = Entry::default();
        let mut fields = sides[1].map_or_else(Vec::new, |new| {
            sides[0].map_or(&nothing, |old| &old.entry).changes(&new.entry)
        });
        fields.retain(|change| change.field != "name");
        if sides[1].is_some() {
            fields.extend(field_changes(&pinned(sides[0]), &pinned(sides[1])));
        }
        let runs =
            |server: &&Server| server.disabled_reason().is_none() && !after.stopped.contains(name);
        let action = match sides.map(|server| server.filter(runs)) {
            [None, Some(_)] => Step::Start,
            [Some(_), None] => Step::Stop,
            [Some(old), Some(new)] => {
                let users = replaced([(old, before), (new, after)]);
                if new
                    .launch()
                    .and_then(Resolved::any)
                    .is_some_and(|it| matches!(it.runtime, Runtime::Container(_)))
                {
                    let moves = |change: &&FieldChange| {
                        matches!(&*change.field, "docker.host" | "docker.network")
                    };
                    fields.extend(settings.iter().filter(moves).cloned());
                }
                if fields.is_empty() {
                    // The fingerprints also differ where one side could not read a secret.
                    let changed =
                        users.iter().flatten().filter(|user| secrets_differ(before, after, user));
                    let note = |user| Some(format!("secret of {user} changed"));
                    fields.extend(changed.map(|user| FieldChange {
                        field: "${user:…}".into(),
                        before: None,
                        after: None,
                        note: note(user),
                    }));
                }
                if users.is_empty() { Step::Update } else { Step::Restart }
            }
            [None, None] if sides[1].is_none() => Step::Stop,
            [None, None] => Step::Update,
        };
        let is_news = !fields.is_empty() || matches!(action, Step::Start | Step::Stop);
        is_news.then(|| ServerChange { name: name.into(), action, fields })
    };
    server_pairs(before, after).into_iter().filter_map(change).collect()
}

fn pinned(server: Option<&Server>) -> Value {
    match server.and_then(|server| server.pin.as_deref()) {
        Some(Pin { digest: Some(digest), .. }) => json!({"locked": true, "digest": digest}),
        Some(_) => json!({"locked": true}),
        None => json!({}),
    }
}

/// Whose instances the daemon would replace. `None` is the one that all share.
fn replaced<'a>(sides: [(&'a Server, &Desired); 2]) -> Vec<Option<&'a str>> {
    let prints = |(server, desired): (&'a Server, &Desired)| {
        let (name, docker) = (server.name.as_str().into(), &desired.settings.docker);
        match &server.kind {
            ServerKind::Mcp(launch) => Vec::from_iter(
                launch.each().map(|(user, it)| (user, Job::new(&name, it, docker).fingerprint)),
            ),
            ServerKind::OpenApi(api) => {
                api.each().map(|(user, it)| (user, it.fingerprint())).collect()
            }
        }
    };
    let pairs = pair(sides.map(prints)).into_iter();
    let differs = |(user, [old, new]): &(Option<&str>, [Option<_>; 2])| {
        old != new && (user.is_none() || old.is_some() && new.is_some())
    };
    pairs.filter(differs).map(|(user, _)| user).collect()
}

fn secrets_differ(before: &Desired, after: &Desired, user: &str) -> bool {
    let [old, new] =
        [before, after].map(|desired| desired.users.iter().find(|each| each.name == user));
    old.zip(new).is_some_and(|(old, new)| {
        old.entry.changes(&new.entry).iter().any(|change| change.field.starts_with("secrets."))
    })
}

fn tools(before: &Desired, after: &Desired) -> Vec<Difference> {
    let declared = pair([before, after].map(|desired| {
        desired.tools.iter().filter_map(|tool| {
            Some((format!("{}/{}", tool.server, tool.name), desired.written.tools.get(&tool.name)?))
        })
    }));
    let mut found = differences(declared, &["name", "server"]);
    for (server, sides) in server_pairs(before, after) {
        // Of a server that is locked for the first time, the lockfile itself is the better list.
        let [Some(old), Some(new)] = sides.map(|server| server?.pin.as_deref()) else { continue };
        let named = |difference: Difference| Difference {
            name: format!("{server}/{}", difference.name),
            ..difference
        };
        found.extend(old.differences(new).into_iter().map(named));
    }
    found.sort_by(|a, b| a.name.cmp(&b.name));
    found
}

fn accounts(before: &Desired, after: &Desired) -> Vec<Difference> {
    // Ordered as roles, then each user followed by their keys.
    let entries = [before, after].map(|desired| {
        let mut entries = Vec::new();
        for role in &desired.roles {
            entries.push(((None, format!("role {}", role.name)), &role.entry));
        }
        for User { name, entry, keys, .. } in &desired.users {
            entries.push(((Some((name, false)), format!("user {name}")), entry));
            let label = |key: &Key| format!("key {} of {name}", key.name);
            entries.extend(keys.iter().map(|key| ((Some((name, true)), label(key)), &key.entry)));
        }
        entries
    });
    differences(
        pair(entries).into_iter().map(|((_, label), sides)| (label, sides)),
        &["name", "keys", "user"],
    )
}

fn differences<'a>(
    pairs: impl IntoIterator<Item = (String, [Option<&'a Entry>; 2])>,
    ignored: &[&str],
) -> Vec<Difference> {
    let nothing = Entry::default();
    let difference = |(name, [old, new]): (String, [Option<&Entry>; 2])| {
        let mut fields = new.map_or_else(Vec::new, |new| old.unwrap_or(&nothing).changes(new));
        fields.retain(|change| !ignored.contains(&&*change.field));
        let action = Action::between(old, new);
        (action != Action::Changed || !fields.is_empty()).then_some(Difference {
            name,
            action,
            fields,
        })
    };
    pairs.into_iter().filter_map(difference).collect()
}
