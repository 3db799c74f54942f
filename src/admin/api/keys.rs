//! The handlers for `/api/users/{user}/keys`.

use serde_json::{Map, Value, json};

use super::response::{created, no_content, ok};
use crate::admin::Admin;
use crate::admin::actor::Actor;
use crate::admin::error::HttpResult;
use crate::http::RequestBody;

pub fn list(admin: &Admin, actor: &Actor, user: &str) -> HttpResult {
    ok(&json!({"keys": admin.list_keys(actor, user)?}))
}

pub async fn issue(admin: &Admin, actor: &Actor, user: &str, body: &mut RequestBody) -> HttpResult {
    let settings: Map<String, Value> = body.read_entry().await?;
    let name = settings.get("name").cloned().unwrap_or_default();
    let generated = admin.issue_key(actor, user, settings).await?;

    // A generated key is shown only this once, so it is returned even if it is not listed.
    let listed = admin.list_keys(actor, user).unwrap_or_default();
    let description = listed.into_iter().find(|key| key["name"] == name);
    let mut description = description.unwrap_or_else(|| json!({"name": name}));
    if let Some(key) = generated {
        description["key"] = key.expose().into();
    }
    created(&description)
}

pub async fn revoke(admin: &Admin, actor: &Actor, user: &str, name: &str) -> HttpResult {
    admin.revoke_key(actor, user, name).await?;
    no_content()
}
