//! The servers that a change would start, restart, update or stop.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::pair::Pair;
use crate::config::{
    Desired, Entry, FieldChange, Pin, Resolved, Runtime, Server, ServerKind, field_changes,
};
use crate::launch::Job;

#[derive(Serialize, Deserialize)]
pub struct ServerChange {
    pub name: String,
    pub action: ServerAction,
    pub fields: Vec<FieldChange>,
    /// It may offer other tools afterwards, and its pin has stayed as it was.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stale_lock: bool,
}

/// The keys that decide which program runs, or what is asked and how, and so what is offered.
const KEYS_BEARING_ON_LOCK: [&str; 17] = [
    "type",
    "command",
    "entrypoint",
    "working_dir",
    "env",
    "image",
    "build",
    "package",
    "with",
    "base_image",
    "url",
    "port",
    "path",
    "spec",
    "headers",
    "auth",
    "protocol_version",
];

impl ServerChange {
    /// The first changed key that could make the server offer something else.
    pub fn field_bearing_on_lock(&self) -> Option<&str> {
        let mut keys = self.fields.iter().filter_map(|change| change.field.split('.').next());
        keys.find(|key| KEYS_BEARING_ON_LOCK.contains(key))
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerAction {
    Start,
    Restart,
    /// It changes with no restart.
    Update,
    Stop,
}

pub fn servers_by_name(sides: Pair<&Desired>) -> BTreeMap<&str, Pair<Option<&Server>>> {
    sides.map(|desired| desired.servers.iter().map(|server| (&*server.name, &**server))).by_name()
}

/// `settings` are the changes to the top-level settings, some of which move containers.
pub fn server_changes(sides: Pair<&Desired>, settings: &[FieldChange]) -> Vec<ServerChange> {
    let changed_users = sides.before.users_with_other_values(sides.after);
    let mut changes = Vec::new();
    for (name, server) in servers_by_name(sides) {
        let mut fields = changed_fields(server);
        let runs = |server: &&Server| {
            server.disabled_reason().is_none() && !sides.after.stopped.contains(name)
        };
        let action = match (server.before.filter(runs), server.after.filter(runs)) {
            (None, Some(_)) => ServerAction::Start,
            (Some(_), None) => ServerAction::Stop,
            (None, None) if server.after.is_none() => ServerAction::Stop,
            (None, None) => ServerAction::Update,
            (Some(before), Some(after)) => {
                if is_container(after) {
                    let moves_containers = |change: &&FieldChange| {
                        matches!(&*change.field, "docker.host" | "docker.network")
                    };
                    fields.extend(settings.iter().filter(moves_containers).cloned());
                }
                let restarted = restarted_for(Pair { before, after }, sides, &changed_users);
                if fields.is_empty() {
                    fields = changed_secrets(&restarted, sides);
                }
                if restarted.is_empty() { ServerAction::Update } else { ServerAction::Restart }
            }
        };
        if !fields.is_empty() || matches!(action, ServerAction::Start | ServerAction::Stop) {
            let mut change = ServerChange { name: name.into(), action, fields, stale_lock: false };
            let pin = server.map(|server| server?.pin.as_deref());
            change.stale_lock = pin.after.is_some()
                && pin.before == pin.after
                && change.field_bearing_on_lock().is_some();
            changes.push(change);
        }
    }
    changes
}

/// In the files and in the lockfile. Of a server that is removed, nothing is shown.
fn changed_fields(server: Pair<Option<&Server>>) -> Vec<FieldChange> {
    let Some(after) = server.after else { return Vec::new() };
    let mut fields = match server.before {
        Some(before) => before.entry.changes(&after.entry),
        None => Entry::default().changes(&after.entry),
    };
    fields.retain(|change| change.field != "name");
    let locked = server.map(lock_summary);
    fields.extend(field_changes(&locked.before, &locked.after));
    fields
}

fn lock_summary(server: Option<&Server>) -> Value {
    match server.and_then(|server| server.pin.as_deref()) {
        Some(Pin { digest: Some(digest), .. }) => json!({"locked": true, "digest": digest}),
        Some(Pin { package: Some(_), versions, .. }) => {
            json!({"locked": true, "versions": versions})
        }
        Some(_) => json!({"locked": true}),
        None => json!({}),
    }
}

fn is_container(server: &Server) -> bool {
    let launch = server.launch().and_then(Resolved::any_copy);
    launch.is_some_and(|launch| matches!(launch.runtime, Runtime::Container(_)))
}

/// The users whose instances the daemon would replace. `None` is the instance that all share.
///
/// Where the server's own settings differ, the first such user stands for all but `changed_users`.
fn restarted_for<'a>(
    server: Pair<&'a Server>,
    sides: Pair<&Desired>,
    changed_users: &BTreeSet<&'a str>,
) -> Vec<Option<&'a str>> {
    let fingerprints = |user| Pair {
        before: fingerprint(server.before, user, sides.before),
        after: fingerprint(server.after, user, sides.after),
    };
    let credentials = server.map(Server::personal_credentials);
    let Pair { before: Some(before), after: Some(after) } = credentials else {
        let shared = fingerprints(None);
        return if shared.before == shared.after { Vec::new() } else { vec![None] };
    };
    // A user who gains or loses a credential starts or stops an instance, and restarts none.
    let has_both = |user: &&str| before.is_held_by(Some(user)) && after.is_held_by(Some(user));
    let holders = after.holders.keys().map(AsRef::as_ref);
    let unchanged = holders.filter(|user| !changed_users.contains(user)).find(has_both);
    let users = changed_users.iter().copied().filter(has_both).chain(unchanged).map(Some);
    let is_restarted = |user: &Option<&'a str>| {
        let own = fingerprints(*user);
        own.before != own.after
    };
    users.filter(is_restarted).collect()
}

/// As the daemon computes it to see whether an instance must be replaced.
fn fingerprint(server: &Server, user: Option<&str>, desired: &Desired) -> Option<[u8; 32]> {
    Some(match &server.kind {
        ServerKind::Mcp(launch) => {
            let name = server.name.as_str().into();
            Job::new(&name, &launch.for_user(user)?, &desired.settings.docker).fingerprint
        }
        ServerKind::OpenApi(api) => api.for_user(user)?.fingerprint(),
    })
}

/// Fingerprints also differ where one side could not read a secret, so the users' entries decide.
fn changed_secrets(restarted: &[Option<&str>], sides: Pair<&Desired>) -> Vec<FieldChange> {
    let mut fields = Vec::new();
    for &name in restarted.iter().flatten() {
        let user = sides.map(|desired| desired.user(name));
        let Pair { before: Some(before), after: Some(after) } = user else { continue };
        let changes = before.entry.changes(&after.entry);
        if changes.iter().any(|change| change.field.starts_with("secrets.")) {
            let note = Some(format!("secret of {name} changed"));
            fields
                .push(FieldChange { field: "${user:…}".into(), before: None, after: None, note });
        }
    }
    fields
}
