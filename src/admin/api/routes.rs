//! Every route of the API. Paths are given without their leading `/api`.

use std::net::SocketAddr;

use http::request::Parts;

use super::response::{method_not_allowed, ok};
use super::{accounts, approvals, clients, entries, grants, keys, oauth, pin, plan};
use crate::admin::Admin;
use crate::admin::actor::Actor;
use crate::admin::auth::{LoginStep, RequiredScope};
use crate::admin::entries::SaveMode;
use crate::admin::error::{HttpResult, no_such_route};
use crate::config::Section;
use crate::http::{RequestBody, query_string};

/// Authenticates the caller before any of the body is read.
pub async fn handle(
    admin: &Admin,
    head: &Parts,
    body: &mut RequestBody,
    client: Option<SocketAddr>,
    path: &[&str],
) -> HttpResult {
    if let ["servers", server, "login" | "logout"] | ["servers", server, "login", _] = path {
        let step = match (head.method.as_str(), path) {
            ("POST", [_, _, "login", _] | [_, _, "logout"]) => LoginStep::Finish,
            _ => LoginStep::StartOrPoll,
        };
        let actor = admin.require_admin_or_user_of(&head.headers, client, server, step).await?;
        body.charge_to(actor.holder(), &admin.gateway.capacity.memory);
        admin.catch_up().await?;
        route_login(admin, &actor, head, body, path).await
    } else {
        let actor = admin.require_scope(&head.headers, client, RequiredScope::Admin).await?;
        body.charge_to(actor.holder(), &admin.gateway.capacity.memory);
        if let ["approvals", ..] | ["users", _, "grants" | "marks", ..] = path {
            admin.catch_up().await?;
        }
        route_admin(admin, &actor, head, body, path).await
    }
}

/// The routes that the users of a server may call too.
async fn route_login(
    admin: &Admin,
    actor: &Actor,
    head: &Parts,
    body: &mut RequestBody,
    path: &[&str],
) -> HttpResult {
    match (head.method.as_str(), path) {
        ("POST", ["servers", server, "login"]) => oauth::start(admin, actor, server, body).await,
        ("GET", ["servers", server, "login", id]) => oauth::progress(admin, actor, server, id),
        ("POST", ["servers", server, "login", id]) => {
            oauth::paste_redirect(admin, actor, server, id, body).await
        }
        ("POST", ["servers", server, "logout"]) => oauth::log_out(admin, actor, server, body).await,
        (_, ["servers", _, "logout"]) => method_not_allowed("POST"),
        _ => Err(no_such_route()),
    }
}

/// The routes that need the `admin` scope.
async fn route_admin(
    admin: &Admin,
    actor: &Actor,
    head: &Parts,
    body: &mut RequestBody,
    path: &[&str],
) -> HttpResult {
    let query = query_string(head);
    match (head.method.as_str(), path) {
        ("GET", ["status"]) => ok(&admin.control.status()),
        ("POST", ["plan"]) => plan::plan(admin, body).await,
        ("GET", ["logs"]) => ok(&admin.logs(actor, query).await?),
        ("GET", ["stats"]) => ok(&admin.stats(actor, query).await?),
        ("GET", ["client", client]) => clients::setup(admin, head, client, None),

        ("GET", ["servers", name, "client", client]) => {
            clients::setup(admin, head, client, Some(name))
        }
        ("GET", ["servers", name, "stderr"]) => ok(&admin.stderr(actor, name, query).await?),
        ("POST", ["servers", name, "pin"]) => pin::pin(admin, actor, name, body).await,
        ("POST", ["servers", name, "start"]) => entries::start_server(admin, actor, name).await,
        ("POST", ["servers", name, "stop"]) => entries::stop_server(admin, actor, name).await,
        ("POST", ["servers", name, "restart"]) => entries::restart_server(admin, actor, name).await,

        ("GET", ["users", user, "keys"]) => keys::list(admin, actor, user),
        ("POST", ["users", user, "keys"]) => keys::issue(admin, actor, user, body).await,
        ("DELETE", ["users", user, "keys", name]) => keys::revoke(admin, actor, user, name).await,

        ("GET", ["users", user, "grants"]) => grants::list(admin, actor, user),
        ("DELETE", ["users", user, "grants", id]) => grants::end(admin, actor, user, id).await,

        ("GET", ["approvals"]) => approvals::list(admin, actor).await,
        ("POST", ["approvals", id]) => approvals::decide(admin, actor, id, body).await,
        ("GET", ["users", user, "marks"]) => approvals::list_marks(admin, actor, user),
        ("DELETE", ["users", user, "marks"]) => approvals::clear_marks(admin, actor, user).await,

        ("GET", ["accounts"]) => accounts::list_suspended(admin),
        ("POST", ["users", user, "accounts", number, "restore"]) => {
            accounts::restore(admin, actor, user, number).await
        }
        ("DELETE", ["users", user, "accounts", number]) => {
            accounts::erase(admin, actor, user, number).await
        }

        // A section is `servers`, `roles` or `users`.
        (method, [section]) if let Some(section) = Section::from_key(section) => match method {
            "GET" => entries::list(admin, section),
            "POST" => entries::create(admin, actor, section, body).await,
            _ => method_not_allowed("GET, POST"),
        },
        (method, [section, name]) if let Some(section) = Section::from_key(section) => match method
        {
            "GET" => entries::show(admin, section, name),
            "PUT" => entries::update(admin, actor, section, name, SaveMode::Replace, body).await,
            "PATCH" => entries::update(admin, actor, section, name, SaveMode::Patch, body).await,
            "DELETE" => entries::delete(admin, actor, section, name).await,
            _ => method_not_allowed("GET, PUT, PATCH, DELETE"),
        },

        // The paths above, with any other method.
        (_, ["status" | "logs" | "stats"] | ["client", _]) => method_not_allowed("GET"),
        (_, ["servers", _, "client", _] | ["servers", _, "stderr"]) => method_not_allowed("GET"),
        (_, ["plan"] | ["servers", _, "start" | "stop" | "restart" | "pin"]) => {
            method_not_allowed("POST")
        }
        (_, ["users", _, "keys"]) => method_not_allowed("GET, POST"),
        (_, ["users", _, "keys" | "grants" | "accounts", _]) => method_not_allowed("DELETE"),
        (_, ["accounts" | "approvals"] | ["users", _, "grants"]) => method_not_allowed("GET"),
        (_, ["approvals", _]) => method_not_allowed("POST"),
        (_, ["users", _, "marks"]) => method_not_allowed("GET, DELETE"),
        (_, ["users", _, "accounts", _, "restore"]) => method_not_allowed("POST"),

        _ => Err(no_such_route()),
    }
}
