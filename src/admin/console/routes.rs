//! Every route of the console, and the checks that a request passes on the way to its handler.

use std::net::SocketAddr;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, Method};

use super::assets;
use super::context::RequestContext;
use super::layout::{Layout, MenuItem};
use super::pages::{
    access, analytics, approvals, callback, catalog, connect, consent, dashboard, editor, error,
    log, oauth, own_credentials, provider, server, sign_in, tool, try_tool, user, users,
};
use crate::admin::Admin;
use crate::admin::actor::Actor;
use crate::admin::error::{HttpResult, csrf_error, no_such_route, not_found};
use crate::config::Section;
use crate::http::{HttpError, Params, RequestBody, query_string};
use crate::table::Table;

pub async fn handle(
    admin: &Admin,
    head: &Parts,
    body: &mut RequestBody,
    client: SocketAddr,
    path: &[&str],
) -> HttpResult {
    let table = admin.table();
    let menu_item = menu_item(path);
    let layout = Layout::new(&table.desired.settings, menu_item);
    if head.method == Method::POST && is_cross_origin(&head.headers) {
        return Ok(error::show(&layout, &csrf_error()));
    }
    // A session may have been ended on another replica.
    let has_state = menu_item.is_some() || matches!(path, ["login"] | ["oauth", ..]);
    if has_state && let Err(failure) = admin.catch_up().await {
        return Ok(error::show(&layout, &failure));
    }
    let as_page = |result: HttpResult| result.or_else(|failure| Ok(error::show(&layout, &failure)));
    match (head.method.as_str(), path) {
        ("GET" | "HEAD", ["assets", name]) => assets::serve(name),
        ("GET" | "HEAD", ["login"]) => sign_in::show(admin, &table, &layout, head),
        ("POST", ["login"]) => sign_in::submit(admin, &table, &layout, head, body, client).await,
        ("GET" | "POST", ["oauth", "callback"]) => {
            callback::handle(admin, &table, &layout, head, body, client).await
        }
        ("GET" | "POST", ["oauth", "authorize"]) => {
            as_page(consent::handle(admin, &table, &layout, head, body, client).await)
        }
        ("GET", ["oauth", "oidc", "login"]) => {
            as_page(provider::begin(admin, &table, &layout, head).await)
        }
        ("GET", ["oauth", "oidc", "callback"]) => {
            as_page(provider::finish(admin, &table, &layout, head, client).await)
        }
        ("GET" | "HEAD" | "POST", ["connect", server, action @ ..]) if !server.is_empty() => {
            as_page(
                own_credentials::handle(admin, &layout, head, body, client, server, action).await,
            )
        }
        ("GET" | "HEAD" | "POST", _) if menu_item.is_some() => {
            handle_with_session(admin, table, layout, head, body, client, path).await
        }
        // MCP clients probe well-known paths, and must get JSON rather than a redirect.
        _ => Err(no_such_route()),
    }
}

/// The menu item that a page belongs to. `None` if no page that needs a session has such a path.
fn menu_item(path: &[&str]) -> Option<MenuItem> {
    match path {
        [] | ["servers" | "logout", ..] | ["new", "servers"] => Some(MenuItem::Dashboard),
        ["users" | "roles" | "new", ..] => Some(MenuItem::Users),
        ["catalog", ..] => Some(MenuItem::Catalog),
        ["access", ..] => Some(MenuItem::Access),
        ["approvals", ..] => Some(MenuItem::Approvals),
        ["log", ..] => Some(MenuItem::Log),
        ["analytics", ..] => Some(MenuItem::Analytics),
        ["connect", ..] => Some(MenuItem::Connect),
        _ => None,
    }
}

async fn route_get(cx: &RequestContext<'_>, path: &[&str]) -> HttpResult {
    match *path {
        [] | ["servers"] => match cx.actor.restricted_to() {
            Some(own_name) => user::show(cx, own_name).await,
            None => dashboard::show(cx).await,
        },
        ["servers", name, "tool"] => tool::show(cx, name).await,
        ["servers", name] => server::show(cx, name).await,
        ["servers", name, "try"] => try_tool::show(cx, name),
        ["servers", name, "login", id] => oauth::show(cx, name, id),
        ["catalog"] => catalog::show(cx).await,
        ["users" | "roles"] => users::show(cx).await,
        // The address bar shows the longer paths after one of the page's forms was posted.
        ["users", name] | ["users", name, "keys" | "password"] => user::show(cx, name).await,
        ["access"] => access::show(cx),
        ["approvals"] => approvals::list(cx).await,
        ["approvals", id] => approvals::show(cx, id).await,
        ["log"] => log::show(cx).await,
        ["analytics"] => analytics::show(cx).await,
        ["connect"] => connect::show(cx),
        ["new", section] => editor::show(cx, parse_section(section)?, None),
        [section, name, "edit"] => editor::show(cx, parse_section(section)?, Some(name)),
        _ => Err(no_such_page()),
    }
}

async fn route_post(cx: &RequestContext<'_>, path: &[&str]) -> HttpResult {
    match *path {
        ["logout"] => sign_in::sign_out(cx).await,
        ["servers", name, "start"] => server::start(cx, name).await,
        ["servers", name, "stop"] => server::stop(cx, name).await,
        ["servers", name, "restart"] => server::restart(cx, name).await,
        ["servers", name, "logout"] => oauth::sign_out(cx, name).await,
        ["servers", name, "try"] => try_tool::submit(cx, name).await,
        ["servers", name, "login"] => oauth::start(cx, name).await,
        ["servers", name, "login", id] => oauth::paste_redirect(cx, name, id).await,
        ["users", name, "keys"] => user::issue_key(cx, name).await,
        ["users", name, "keys", key, "delete"] => user::revoke_key(cx, name, key).await,
        ["users", name, "grants", id, "delete"] => user::end_grant(cx, name, id).await,
        ["users", name, "password"] => user::set_password(cx, name).await,
        ["users", name, "accounts", number, "restore"] => users::restore(cx, name, number).await,
        ["users", name, "accounts", number, "delete"] => users::erase(cx, name, number).await,
        ["users", name, "marks", "delete"] => user::clear_marks(cx, name).await,
        ["approvals", id] => approvals::decide(cx, id).await,
        ["access"] => access::toggle(cx).await,
        ["new", section] => editor::submit(cx, parse_section(section)?, None).await,
        [section, name, "edit"] => editor::submit(cx, parse_section(section)?, Some(name)).await,
        [section, name, "delete"] => editor::delete(cx, parse_section(section)?, name).await,
        _ => Err(no_such_page()),
    }
}

/// Checks the session cookie, and a form's CSRF token. A handler's error becomes an HTML page.
async fn handle_with_session(
    admin: &Admin,
    mut table: Arc<Table>,
    layout: Layout,
    head: &Parts,
    body: &mut RequestBody,
    client: SocketAddr,
    path: &[&str],
) -> HttpResult {
    if let Some(session) = admin.current_session(&table, &head.headers) {
        table = admin.control.table.load_for(&session.credential()).await;
    }
    let Some(session) = admin.current_session(&table, &head.headers) else {
        return Ok(sign_in::redirect_to_form(&layout, head, path));
    };
    let Ok(principal) = table.resolve(&session.credential()) else {
        return Ok(sign_in::redirect_to_form(&layout, head, path));
    };
    let is_admin = principal.admin || session.is_operator();
    let actor = Actor::new(&principal, is_admin);
    body.charge_to(actor.holder(), &admin.gateway.capacity.memory);
    let signer = &admin.gateway.signer;
    let layout = layout.signed_in(&actor, session.csrf_token(signer));

    let is_post = head.method == Method::POST;
    let mut form = Params::default();
    if is_post {
        form = Params::parse(body.read_fields().await?);
        if !session.verify_csrf_token(signer, form.get("csrf")) {
            return Ok(error::show(&layout, &csrf_error()));
        }
    }
    let cx = RequestContext {
        admin,
        headers: &head.headers,
        client,
        table,
        session,
        actor,
        principal,
        layout,
        query: Params::parse(query_string(head)),
        form,
    };
    let result = if is_post { route_post(&cx, path).await } else { route_get(&cx, path).await };
    Ok(result.unwrap_or_else(|mut failure| {
        failure.message = cx.shown_error(&failure.message);
        error::show(&cx.layout, &failure)
    }))
}

/// The browser sets `Sec-Fetch-Site` itself, and a page cannot override it.
fn is_cross_origin(headers: &HeaderMap) -> bool {
    headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
}

fn parse_section(segment: &str) -> HttpResult<Section> {
    Section::from_key(segment).ok_or_else(no_such_page)
}

fn no_such_page() -> HttpError {
    not_found("such page")
}
