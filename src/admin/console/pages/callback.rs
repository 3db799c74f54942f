//! The page at which an OAuth provider's redirect ends. It finishes a sign-in for its owner alone.
//!
//! Anyone can pass a sign-in link on, and whoever consents would give their account to the link's
//! owner. So the code is exchanged only once the browser has shown the owner's session or key.
//! Until then the code stays in the browser's address, and Remora keeps nothing of it.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use askama::Template;
use bytes::Bytes;
use http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};

use super::sign_in::MAX_FORM_SIZE;
use crate::admin::Admin;
use crate::admin::console::addresses::hide_addresses;
use crate::admin::console::alert::Alert;
use crate::admin::console::assets;
use crate::admin::console::layout::Layout;
use crate::admin::console::render::render_with_status;
use crate::admin::error::{HttpResult, forbidden, no_such_route, unauthorized};
use crate::admin::oauth::require_full_key;
use crate::http::{HttpRequest, Params, RequestBody, path_segments, query_string};
use crate::identity::Identity;
use crate::outbound::oauth::{Logins, WaitingLogin};
use crate::review::escape_invisible;
use crate::store::split_account_id;
use crate::table::Table;

#[derive(Template)]
#[template(path = "callback.html")]
struct CallbackPage<'a> {
    layout: &'a Layout,
    server: &'a str,
    owner: &'a str,
    /// The query string with which the console's sign-in form leads back here, if there is one.
    sign_in_query: Option<String>,
    alert: Option<Alert>,
}

/// One request to the callback.
struct Callback<'a> {
    logins: &'a Logins,
    identity: &'a Identity,
    table: &'a Table,
    layout: &'a Layout,
    head: &'a Parts,
    client: SocketAddr,
    /// `None` without a daemon, and so without a console.
    admin: Option<&'a Admin>,
    /// The user whose console session the browser has.
    session_user: Option<Arc<str>>,
}

/// The session's cookie is `SameSite=Lax`, so it comes with the provider's redirect.
pub async fn handle(
    admin: &Admin,
    table: &Table,
    layout: &Layout,
    head: &Parts,
    body: &mut RequestBody,
    client: SocketAddr,
) -> HttpResult {
    let session = admin.current_session(table, &head.headers);
    let principal = session.and_then(|session| table.resolve(&session.credential()).ok());
    let callback = Callback {
        logins: &admin.oauth_logins,
        identity: &admin.identity,
        table,
        layout,
        head,
        client,
        admin: Some(admin),
        session_user: principal.and_then(|principal| principal.user.clone()),
    };
    callback.respond(body).await
}

/// Every route of the listener that `remora login` opens by itself: this page and its assets.
pub async fn handle_callback_without_daemon(
    logins: &Logins,
    identity: &Identity,
    request: HttpRequest<'_>,
) -> HttpResult {
    request.check_host_and_origin(identity.listens_on_loopback)?;
    let HttpRequest { table, head, body, client, slot } = request;
    let body = &mut RequestBody::new(body, Some(slot.clone()));
    let settings = &table.desired.settings;
    let segments = path_segments(settings, head.uri.path());
    let path: Vec<_> = segments.iter().map(String::as_str).collect();
    match (head.method.as_str(), &path[..]) {
        ("GET", ["assets", name]) => assets::serve(name),
        ("GET" | "POST", ["oauth", "callback"]) => {
            let callback = Callback {
                logins,
                identity,
                table: &table,
                layout: &Layout::new(settings, None),
                head,
                client,
                admin: None,
                session_user: None,
            };
            callback.respond(body).await
        }
        _ => Err(no_such_route()),
    }
}

impl Callback<'_> {
    async fn respond(&self, body: &mut RequestBody) -> HttpResult {
        let query = query_string(self.head);
        let WaitingLogin { server, owner } = match self.find_login(query) {
            Ok(login) => login,
            Err(error) => return Ok(outcome_page(Err(error))),
        };
        let owner = owner.as_deref().map(|id| split_account_id(id).0);
        if let Some(owner) = owner {
            match self.find_user(&server, owner, body).await {
                Ok(Some(user)) if *user == *owner => {}
                Ok(Some(user)) => {
                    let error = forbidden(format!("You are `{user}`, so this link is not yours"));
                    return self.ask_for_owner(&server, owner, Some(Alert::new(&error)));
                }
                Ok(None) => return self.ask_for_owner(&server, owner, None),
                Err(error) => return self.ask_for_owner(&server, owner, Some(Alert::new(&error))),
            }
        }
        let mut outcome = self.logins.finish(query).await;
        if owner.is_some_and(|name| !self.table.desired.user(name).is_some_and(|user| user.admin)) {
            outcome = outcome.map_err(|error| anyhow!(hide_addresses(&format!("{error:#}"), &[])));
        }
        if let (Ok(_), Some(admin), Some(owner)) = (&outcome, self.admin, owner) {
            admin.wait_until_sign_in_is_live(&server, owner).await;
        }
        Ok(outcome_page(outcome))
    }

    /// Fails if the owner has left. Otherwise, whoever has the owner's name is the owner.
    fn find_login(&self, query: &str) -> Result<WaitingLogin> {
        let login = self.logins.find_waiting(query)?;
        if let Some(owner) = &login.owner {
            let (name, number) = split_account_id(owner);
            let accounts = &self.table.desired.accounts;
            let current = accounts.of(name);
            ensure!(
                current.number == number && accounts.is_in_use(name, current),
                "this link was made for a user who has left; start again"
            );
        }
        Ok(login)
    }

    /// Who is there. Unless the session is the owner's, a key counts before it.
    async fn find_user(
        &self,
        server: &str,
        owner: &str,
        body: &mut RequestBody,
    ) -> HttpResult<Option<Arc<str>>> {
        if self.session_user.as_deref() == Some(owner) {
            return Ok(self.session_user.clone());
        }
        // They may have begun at `/connect/{server}`, and shown their key there.
        if let Some(admin) = self.admin
            && let Some((_, who)) =
                admin.current_connect_key(self.table, &self.head.headers, server)
            && who.user.as_deref() == Some(owner)
        {
            return Ok(who.user.clone());
        }
        let headers = if self.head.method == Method::POST {
            let form = Params::parse(body.read(MAX_FORM_SIZE).await?);
            &bearer_headers(form.get("key"))?
        } else if self.head.headers.contains_key(AUTHORIZATION) {
            &self.head.headers
        } else {
            return Ok(self.session_user.clone());
        };
        let (_, principal) =
            self.identity.authenticate(self.table, headers, self.client.ip()).await?;
        require_full_key(self.table, &principal)?;
        Ok(principal.user.clone())
    }

    fn ask_for_owner(&self, server: &str, owner: &str, alert: Option<Alert>) -> HttpResult {
        let this_page = format!("/oauth/callback?{}", query_string(self.head));
        let sign_in_query =
            self.admin.is_some().then(|| Params::default().link_with("next", &this_page));
        let status = alert.as_ref().map_or(StatusCode::UNAUTHORIZED, |alert| alert.status);
        let page = CallbackPage { layout: self.layout, server, owner, sign_in_query, alert };
        render_with_status(&page, status)
    }
}

/// The headers of a request that sends `key`.
fn bearer_headers(key: &str) -> HttpResult<HeaderMap> {
    let value = HeaderValue::from_str(&format!("Bearer {}", key.trim()))
        .map_err(|_| unauthorized("That is not an API key"))?;
    Ok(HeaderMap::from_iter([(AUTHORIZATION, value)]))
}

/// The page is plain text, because an error may quote the provider.
fn outcome_page(outcome: Result<String>) -> Response<Bytes> {
    let (status, text) = match outcome {
        Ok(summary) => (StatusCode::OK, format!("{summary} You can close this page.")),
        Err(error) => (StatusCode::BAD_REQUEST, format!("The sign-in failed: {error:#}")),
    };
    let mut response = Response::new(Bytes::from(escape_invisible(&text) + "\n"));
    *response.status_mut() = status;
    for (name, value) in [
        (CONTENT_TYPE, "text/plain; charset=utf-8"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "no-referrer"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
