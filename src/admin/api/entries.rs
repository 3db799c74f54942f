//! The handlers for `/api/servers`, `/api/roles` and `/api/users`.

use serde_json::{Map, Value, json};

use super::response::{created, no_content, ok};
use crate::admin::Admin;
use crate::admin::actor::Actor;
use crate::admin::entries::SaveMode;
use crate::admin::error::{HttpResult, bad_request, not_found};
use crate::config::Section;
use crate::http::RequestBody;
use crate::protocol::clip;

pub fn list(admin: &Admin, section: Section) -> HttpResult {
    ok(&json!({section.key(): admin.describe_entries(section, None)}))
}

pub fn show(admin: &Admin, section: Section, name: &str) -> HttpResult {
    ok(&describe(admin, section, name)?)
}

pub async fn create(
    admin: &Admin,
    actor: &Actor,
    section: Section,
    body: &mut RequestBody,
) -> HttpResult {
    let entry: Value = body.read_entry().await?;
    let name = entry["name"].as_str().unwrap_or_default().to_owned();
    admin.save_entry(actor, section, SaveMode::Create, entry).await?;
    created(&describe(admin, section, &name)?)
}

pub async fn update(
    admin: &Admin,
    actor: &Actor,
    section: Section,
    name: &str,
    mode: SaveMode,
    body: &mut RequestBody,
) -> HttpResult {
    let mut entry: Map<String, Value> = body.read_entry().await?;
    if entry.get("name").is_some_and(|name_in_body| name_in_body != name) {
        return Err(bad_request("`name` cannot be changed; add a new entry and delete this"));
    }
    entry.shift_insert(0, "name".into(), name.into());
    admin.save_entry(actor, section, mode, entry.into()).await?;
    show(admin, section, name)
}

pub async fn delete(admin: &Admin, actor: &Actor, section: Section, name: &str) -> HttpResult {
    admin.delete_entry(actor, section, name).await?;
    no_content()
}

pub async fn start_server(admin: &Admin, actor: &Actor, name: &str) -> HttpResult {
    admin.start_server(actor, name).await?;
    show(admin, Section::Servers, name)
}

pub async fn stop_server(admin: &Admin, actor: &Actor, name: &str) -> HttpResult {
    admin.stop_server(actor, name).await?;
    show(admin, Section::Servers, name)
}

pub async fn restart_server(admin: &Admin, actor: &Actor, name: &str) -> HttpResult {
    admin.restart_server(actor, name).await?;
    show(admin, Section::Servers, name)
}

fn describe(admin: &Admin, section: Section, name: &str) -> HttpResult<Value> {
    let description = admin.describe_entries(section, Some(name)).pop();
    description.ok_or_else(|| not_found(section.label(clip(name))))
}
