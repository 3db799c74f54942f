//! Issuing, listing and revoking API keys.

use serde_json::{Map, Value};

use super::actor::Actor;
use super::describe::find_user;
use super::error::{HttpResult, bad_request};
use super::service::Admin;
use crate::config::{Desired, EditError};
use crate::secret::{Secret, new_key};

/// How many keys a user who is not an admin may make for themselves.
const MAX_OWN_KEYS: usize = 100;
/// The settings of a key that a user who is not an admin may choose.
const SELF_SERVICE_FIELDS: [&str; 2] = ["name", "expires"];

impl Admin {
    pub(super) fn list_keys(&self, actor: &Actor, user: &str) -> HttpResult<Vec<Value>> {
        actor.require_admin_or_user(user)?;
        Ok(self.describe_keys(find_user(&self.desired(), user)?))
    }

    /// Returns the generated key, or `None` if `settings` supply a `key` or its `sha256`.
    pub(super) async fn issue_key(
        &self,
        actor: &Actor,
        user: &str,
        mut settings: Map<String, Value>,
    ) -> HttpResult<Option<Secret>> {
        actor.require_admin_or_user(user)?;
        if settings.keys().any(|field| !SELF_SERVICE_FIELDS.contains(&field.as_str())) {
            actor.require_admin()?;
        }
        let Some(name) = settings.get("name").and_then(Value::as_str) else {
            return Err(bad_request("A key needs a `name`"));
        };
        let action = format!("issued key `{name}` to user `{user}`");

        let mut generated = None;
        if !settings.contains_key("key") && !settings.contains_key("sha256") {
            let key = new_key();
            settings.insert("key".into(), key.expose().into());
            generated = Some(key);
        }
        let user = user.to_owned();
        let is_admin = actor.is_admin;
        self.edit_managed(actor, action, move |managed| {
            if !is_admin && has_reached_key_limit(managed.before, &user) {
                let message = format!("you have {MAX_OWN_KEYS} keys; revoke one first");
                return Err(EditError::Conflict(message));
            }
            managed.issue_key(&user, settings.into())
        })
        .await?;
        Ok(generated)
    }

    /// A key that is sent back with its user is not saved, so a change to its rules would be lost.
    pub(super) fn check_key_rules_unchanged(&self, user: &str, copied: &Value) -> HttpResult<()> {
        let desired = self.desired();
        let Ok(user) = find_user(&desired, user) else { return Ok(()) };
        let Some(key) = user.keys.iter().find(|key| copied["name"] == key.name) else {
            return Ok(());
        };
        let stored = key.entry.masked();
        for list in ["allow", "deny", "ask"] {
            if copied.get(list).is_some_and(|rules| *rules != stored[list]) {
                return Err(bad_request(format!(
                    "The `{list}` of key `{}` cannot be changed; revoke the key and issue another",
                    key.name
                )));
            }
        }
        Ok(())
    }

    pub(super) async fn revoke_key(&self, actor: &Actor, user: &str, name: &str) -> HttpResult<()> {
        actor.require_admin_or_user(user)?;
        let action = format!("revoked key `{name}` of user `{user}`");
        let user = user.to_owned();
        let name = name.to_owned();
        self.edit_managed(actor, action, move |managed| managed.revoke_key(&user, &name)).await?;
        Ok(())
    }
}

fn has_reached_key_limit(desired: &Desired, name: &str) -> bool {
    find_user(desired, name).is_ok_and(|user| user.keys.len() >= MAX_OWN_KEYS)
}
