//! The handlers for `/api/accounts` and `/api/users/{user}/accounts`.

use serde_json::json;

use super::entries;
use super::response::{no_content, ok};
use crate::admin::Admin;
use crate::admin::actor::Actor;
use crate::admin::error::HttpResult;
use crate::config::Section;

pub fn list_suspended(admin: &Admin) -> HttpResult {
    ok(&json!({"accounts": admin.desired().accounts.suspended()}))
}

pub async fn restore(admin: &Admin, actor: &Actor, user: &str, number: &str) -> HttpResult {
    admin.restore_account(actor, user, number).await?;
    entries::show(admin, Section::Users, user)
}

pub async fn erase(admin: &Admin, actor: &Actor, user: &str, number: &str) -> HttpResult {
    admin.erase_account(actor, user, number).await?;
    no_content()
}
