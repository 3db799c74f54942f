//! The handlers for `/api/servers/{name}/login` and `…/logout`: the sign-in to an OAuth server.

use serde::Deserialize;
use serde_json::json;

use super::response::ok;
use crate::admin::Admin;
use crate::admin::actor::Actor;
use crate::admin::error::HttpResult;
use crate::http::RequestBody;

// serde puts the names of these two types in the error for a body that is not an object.

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Start {
    user: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Paste {
    redirect: String,
}

pub async fn start(
    admin: &Admin,
    actor: &Actor,
    server: &str,
    body: &mut RequestBody,
) -> HttpResult {
    let Start { user } = body.read_json().await?;
    ok(&admin.start_oauth_login(actor, server, user.as_deref()).await?)
}

pub fn progress(admin: &Admin, actor: &Actor, server: &str, id: &str) -> HttpResult {
    ok(&admin.oauth_login_progress(actor, server, id)?)
}

pub async fn paste_redirect(
    admin: &Admin,
    actor: &Actor,
    server: &str,
    id: &str,
    body: &mut RequestBody,
) -> HttpResult {
    let Paste { redirect } = body.read_json().await?;
    admin.paste_oauth_redirect(actor, server, id, &redirect).await?;
    progress(admin, actor, server, id)
}

pub async fn log_out(
    admin: &Admin,
    actor: &Actor,
    server: &str,
    body: &mut RequestBody,
) -> HttpResult {
    let Start { user } = body.read_json().await?;
    let was_signed_in = admin.log_out_of_server(actor, server, user.as_deref()).await?;
    ok(&json!({"was_signed_in": was_signed_in}))
}
