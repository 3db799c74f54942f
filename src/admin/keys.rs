//! Issuing, listing and revoking API keys.

use serde_json::{Map, Value, json};

use super::entries::remarked;
use super::request::{bad, not_found};
use super::{Actor, Admin};
use crate::config::{self, Key, Section, User};
use crate::http::HttpError;
use crate::secret::{Secret, new_key};

/// How many keys someone who is no admin may make for themselves.
const MAX_OWN_KEYS: usize = 100;

impl Admin {
    pub(super) fn keys(&self, actor: &Actor, user: &str) -> Result<Vec<Value>, HttpError> {
        actor.require_admin_or(user)?;
        let desired = self.desired();
        let found = desired.users.iter().find(|it| it.name == user);
        Ok(self.describe_keys(found.ok_or_else(|| not_found(Section::Users.label(user)))?))
    }

    pub(super) fn describe_keys(&self, user: &User) -> Vec<Value> {
        let describe = |key: &Key| {
            let mut shown = remarked(&key.entry, &key.place);
            if let Some(fields) = shown.as_object_mut() {
                fields.retain(|field, _| !matches!(field.as_str(), "user" | "sha256"));
            }
            let scopes = key.scopes;
            let held = [("mcp", scopes.mcp), ("admin", scopes.admin), ("metrics", scopes.metrics)];
            shown["scopes"] = held.iter().filter(|it| it.1).map(|it| it.0).collect();
            shown["expires"] = json!(key.expires);
            shown["last_used"] = json!(self.gateway.telemetry.key_last_used(&user.name, &key.name));
            shown
        };
        user.keys.iter().map(describe).collect()
    }

    /// Makes a key, unless `settings` bring the `key` or `sha256` of one.
    pub(super) async fn issue_key(
        &self,
        actor: &Actor,
        user: &str,
        mut settings: Map<String, Value>,
    ) -> Result<Option<Secret>, HttpError> {
        actor.require_admin_or(user)?;
        if settings.keys().any(|field| !matches!(field.as_str(), "name" | "expires")) {
            actor.require_admin()?;
        }
        let name = settings.get("name").and_then(Value::as_str);
        let name = name.ok_or_else(|| bad("A key needs a `name`"))?;
        let what = format!("issued key `{name}` to user `{user}`");
        let is_brought = settings.contains_key("key") || settings.contains_key("sha256");
        let made = (!is_brought).then(new_key);
        settings.extend(made.iter().map(|key| ("key".into(), key.expose().into())));
        let (user, is_admin) = (user.to_owned(), actor.is_admin);
        let issue = move |managed: &mut config::Managed| {
            let is_full = |it: &User| it.name == user && it.keys.len() >= MAX_OWN_KEYS;
            if !is_admin && managed.before.users.iter().any(is_full) {
                let message = format!("you have {MAX_OWN_KEYS} keys; revoke one first");
                return Err(config::Refusal::Conflict(message));
            }
            managed.issue_key(&user, settings.into())
        };
        self.edit(actor, what, issue).await.map(|()| made)
    }

    pub(super) async fn revoke_key(
        &self,
        actor: &Actor,
        user: &str,
        name: &str,
    ) -> Result<(), HttpError> {
        actor.require_admin_or(user)?;
        let (user, name) = (user.to_owned(), name.to_owned());
        let what = format!("revoked key `{name}` of user `{user}`");
        self.edit(actor, what, move |managed| managed.revoke_key(&user, &name)).await
    }
}
