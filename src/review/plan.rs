//! What would change if one configuration took the place of another.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::access_changes::{AccessChange, AccessChanges, access_changes};
use super::exposure::{Exposure, exposures};
use super::pair::Pair;
use super::server_changes::{ServerChange, server_changes, servers_by_name};
use crate::config::{Action, Desired, Difference, Entry, FieldChange};

/// The version of the JSON form.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub version: u32,
    pub access: Vec<AccessChange>,
    /// Who can reach all three labels afterwards. That alone is no change.
    #[serde(default)]
    pub exposed: Vec<Exposure>,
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

impl Plan {
    /// Both must come from offline loads at the same place.
    pub fn between(before: Desired, mut after: Desired) -> anyhow::Result<Self> {
        before.written.check_complete("the plan")?;
        after.written.check_complete("the plan")?;
        // Removing the last user does not open a gateway.
        after.has_served_users |= before.has_users();
        let configurations = Pair { before, after }.map(Arc::new);
        let AccessChanges { changes, unlocked } = access_changes(configurations.as_ref());
        let sides = configurations.as_ref().map(Arc::as_ref);
        let settings = sides.before.written.settings.changes(&sides.after.written.settings);
        let fixed = sides.map(|desired| desired.settings.fixed_at_start());
        Ok(Self {
            version: FORMAT,
            access: changes,
            exposed: exposed(configurations.as_ref()),
            servers: server_changes(sides, &settings),
            tools: tool_changes(sides),
            accounts: account_changes(sides),
            settings,
            restart_needed: fixed.before != fixed.after,
            unlocked,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.access.is_empty()
            && self.servers.is_empty()
            && self.tools.is_empty()
            && self.accounts.is_empty()
            && self.settings.is_empty()
    }
}

fn exposed(sides: Pair<&Arc<Desired>>) -> Vec<Exposure> {
    let Pair { before, mut after } = sides.map(exposures);
    let known: HashSet<_> = before.iter().map(|it| (&it.user, &it.key)).collect();
    for exposure in &mut after {
        exposure.is_new = !known.contains(&(&exposure.user, &exposure.key));
    }
    after
}

fn tool_changes(sides: Pair<&Desired>) -> Vec<Difference> {
    let mut found = Vec::new();
    for (name, entry) in sides.map(declared_tools).by_name() {
        found.extend(difference(name, entry, &["name", "server"]));
    }
    for (server_name, server) in servers_by_name(sides) {
        let pin = server.map(|server| server?.pin.as_deref());
        // For a server that is locked for the first time, the lockfile itself is the better list.
        let Pair { before: Some(before), after: Some(after) } = pin else { continue };
        for change in before.differences(after) {
            found.push(Difference { name: format!("{server_name}/{}", change.name), ..change });
        }
    }
    found.sort_by(|a, b| a.name.cmp(&b.name));
    found
}

fn declared_tools(desired: &Desired) -> impl Iterator<Item = (String, &Entry)> {
    desired.tools.iter().filter_map(|tool| {
        let name = format!("{}/{}", tool.server, tool.name);
        let written = desired.written.tools.get(&name)?;
        Some((name, written))
    })
}

/// Sorts roles first, and then each user followed by their keys.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct AccountLabel<'a> {
    user: Option<&'a str>,
    is_key: bool,
    text: String,
}

fn account_changes(sides: Pair<&Desired>) -> Vec<Difference> {
    let accounts = sides.map(accounts).by_name().into_iter();
    accounts
        .filter_map(|(label, entry)| difference(label.text, entry, &["name", "keys", "user"]))
        .collect()
}

fn accounts(desired: &Desired) -> Vec<(AccountLabel<'_>, &Entry)> {
    let mut entries = Vec::new();
    for role in &desired.roles {
        let text = format!("role {}", role.name);
        entries.push((AccountLabel { user: None, is_key: false, text }, &role.entry));
    }
    for user in &desired.users {
        let text = format!("user {}", user.name);
        entries.push((AccountLabel { user: Some(&user.name), is_key: false, text }, &user.entry));
        for key in &user.keys {
            let text = format!("key {} of {}", key.name, user.name);
            entries.push((AccountLabel { user: Some(&user.name), is_key: true, text }, &key.entry));
        }
    }
    entries
}

/// `None` if nothing but the `ignored` fields differs. Of an entry that is removed, no field is shown.
fn difference(name: String, entry: Pair<Option<&Entry>>, ignored: &[&str]) -> Option<Difference> {
    let mut fields = match (entry.before, entry.after) {
        (Some(before), Some(after)) => before.changes(after),
        (None, Some(after)) => Entry::default().changes(after),
        (_, None) => Vec::new(),
    };
    fields.retain(|change| !ignored.contains(&change.field.as_str()));
    let action = Action::between(entry.before, entry.after);
    if action == Action::Changed && fields.is_empty() {
        return None;
    }
    Some(Difference { name, action, fields })
}
