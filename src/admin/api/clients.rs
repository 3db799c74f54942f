//! The handler for `/api/client/{client}` and `/api/servers/{name}/client/{client}`.

use clap::ValueEnum;
use http::request::Parts;
use serde_json::json;

use super::response::ok;
use crate::admin::Admin;
use crate::admin::describe::DeclaredEntry;
use crate::admin::error::{HttpResult, not_found};
use crate::clients::McpClient;
use crate::config::Section;
use crate::protocol::clip;
use crate::table::SEARCH_ENDPOINT;

pub fn setup(admin: &Admin, head: &Parts, client: &str, server: Option<&str>) -> HttpResult {
    let Ok(client) = McpClient::from_str(client, false) else {
        let known = json!(McpClient::value_variants());
        return Err(not_found(format!("client `{}`; choose from {known}", clip(client))));
    };
    let table = admin.table();
    if let Some(name) = server
        && name != SEARCH_ENDPOINT
        && !table.groups.contains_key(name)
    {
        DeclaredEntry::find(&table.desired, Section::Servers, name)?;
    }
    ok(&client.setup(server, &admin.client_transport(&head.headers, server)))
}
