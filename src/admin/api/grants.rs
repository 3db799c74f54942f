//! The handlers for `/api/users/{user}/grants`.

use serde_json::json;

use super::response::{no_content, ok};
use crate::admin::Admin;
use crate::admin::actor::Actor;
use crate::admin::error::HttpResult;

pub fn list(admin: &Admin, actor: &Actor, user: &str) -> HttpResult {
    let mut grants = admin.list_grants(actor, user)?;
    grants.retain(|grant| grant.is_in_force);
    ok(&json!({"grants": grants}))
}

pub async fn end(admin: &Admin, actor: &Actor, user: &str, id: &str) -> HttpResult {
    admin.end_grant(actor, user, id).await?;
    no_content()
}
