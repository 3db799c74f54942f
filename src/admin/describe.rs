//! Finding the live servers, roles, users and keys, and describing them as the API shows them.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::error::{HttpResult, not_found};
use super::service::Admin;
use crate::config::{Desired, Entry, Key, Scopes, Section, User};
use crate::policy::Place;

/// A server, role or user of the live configuration.
#[derive(Clone, Copy)]
pub struct DeclaredEntry<'a> {
    pub name: &'a str,
    pub entry: &'a Entry,
    pub place: &'a Place,
}

impl<'a> DeclaredEntry<'a> {
    /// In the order in which `desired` has them.
    fn all(desired: &'a Desired, section: Section) -> Vec<Self> {
        let new = |name, entry, place| Self { name, entry, place };
        let Desired { servers, roles, users, .. } = desired;
        match section {
            Section::Servers => servers
                .iter()
                .map(|server| new(&server.name, &server.entry, &server.place))
                .collect(),
            Section::Roles => {
                roles.iter().map(|role| new(&role.name, &role.entry, &role.place)).collect()
            }
            Section::Users => {
                users.iter().map(|user| new(&user.name, &user.entry, &user.place)).collect()
            }
        }
    }

    pub fn find(desired: &'a Desired, section: Section, name: &str) -> HttpResult<Self> {
        let found = Self::all(desired, section).into_iter().find(|declared| declared.name == name);
        found.ok_or_else(|| not_found(section.label(name)))
    }
}

pub fn find_user<'a>(desired: &'a Desired, name: &str) -> HttpResult<&'a User> {
    desired.user(name).ok_or_else(|| not_found(Section::Users.label(name)))
}

impl Admin {
    /// Every entry of the section, or only the one that is called `name`.
    pub(super) fn describe_entries(&self, section: Section, name: Option<&str>) -> Vec<Value> {
        let desired = self.desired();
        let statuses =
            if section == Section::Servers { self.control.status().servers } else { Vec::new() };
        let states: HashMap<_, _> =
            statuses.iter().map(|status| (status.name.as_str(), status.state)).collect();
        let mut descriptions = Vec::new();
        for (index, declared) in DeclaredEntry::all(&desired, section).into_iter().enumerate() {
            if name.is_some_and(|name| name != declared.name) {
                continue;
            }
            let mut description = masked_with_origin(declared.entry, declared.place);
            if let Some(state) = states.get(declared.name) {
                description["state"] = json!(state);
            }
            if section == Section::Users {
                description["keys"] = self.describe_keys(&desired.users[index]).into();
            }
            descriptions.push(description);
        }
        descriptions
    }

    pub(super) fn describe_keys(&self, user: &User) -> Vec<Value> {
        user.keys.iter().map(|key| self.describe_key(user, key)).collect()
    }

    pub(super) fn describe_key(&self, user: &User, key: &Key) -> Value {
        let mut description = masked_with_origin(&key.entry, &key.place);
        if let Some(fields) = description.as_object_mut() {
            fields.shift_remove("user");
            fields.shift_remove("account");
            fields.shift_remove("sha256");
        }
        let last_used = self.key_last_used(user, key);
        description["scopes"] = scope_names(key.scopes).into();
        description["expires"] = json!(key.expires);
        description["last_used"] = json!(last_used);
        description
    }

    pub(super) fn key_last_used(&self, user: &User, key: &Key) -> Option<Timestamp> {
        let account_id = self.desired().accounts.of(&user.name).number.id(&user.name);
        self.gateway.telemetry.key_last_used(&account_id, &key.name)
    }
}

/// The entry with its secrets masked, and with fields that say where it is declared.
fn masked_with_origin(entry: &Entry, place: &Place) -> Value {
    let mut description = entry.masked();
    description["managed"] = entry.managed.into();
    description["source"] = place.to_string().into();
    description
}

fn scope_names(scopes: Scopes) -> Vec<&'static str> {
    let all = [("mcp", scopes.mcp), ("admin", scopes.admin), ("metrics", scopes.metrics)];
    all.into_iter().filter(|(_, is_granted)| *is_granted).map(|(name, _)| name).collect()
}
