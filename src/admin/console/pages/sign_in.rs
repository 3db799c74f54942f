//! Signing in, with a password or by the one-time link, and signing out.

use std::net::{IpAddr, SocketAddr};

use askama::Template;
use bytes::Bytes;
use http::request::Parts;
use http::{Method, Response, StatusCode};
use url::Url;

use crate::admin::Admin;
use crate::admin::console::alert::Alert;
use crate::admin::console::context::RequestContext;
use crate::admin::console::layout::Layout;
use crate::admin::console::render::render_asking;
use crate::admin::error::{HttpResult, unauthorized};
use crate::config::{Desired, User};
use crate::http::{HttpError, Params, RequestBody, base_url, query_string};
use crate::identity::Passwords;
use crate::table::Table;

/// Small, because a form that says who the caller is has to be read before they are known.
pub const MAX_FORM_SIZE: usize = 8 << 10;

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    layout: &'a Layout,
    /// The query of a GET, or the form of a POST.
    params: &'a Params,
    has_admin: bool,
    methods: SignInMethods,
    alert: Option<Alert>,
}

/// The ways to sign in that a page offers.
pub struct SignInMethods {
    pub has_passwords: bool,
    pub provider: Option<ProviderLink>,
}

pub struct ProviderLink {
    pub host: String,
    pub path: String,
}

impl SignInMethods {
    /// `next` is the page of the console at which a sign-in through the provider ends.
    pub fn new(desired: &Desired, next: &str) -> Self {
        let provider = desired.settings.sign_in_provider().and_then(|oidc| {
            let host = Url::parse(&oidc.issuer).ok()?.host_str()?.into();
            let path = format!("/oauth/oidc/login{}", Params::default().link_with("next", next));
            Some(ProviderLink { host, path })
        });
        let has_passwords = desired.users.iter().any(|user| user.password_hash.is_some());
        Self { has_passwords, provider }
    }
}

/// Shows the form, or signs the operator in if the query has the token of the one-time link.
pub fn show(admin: &Admin, table: &Table, layout: &Layout, head: &Parts) -> HttpResult {
    let query = Params::parse(query_string(head));
    let token = query.get("token");
    let mut error = None;
    // A HEAD request must not use the link up.
    if head.method == Method::GET && !token.is_empty() {
        if !has_admin(&table.desired) && admin.sign_in_link.redeem(token) {
            let mut response = layout.redirect(query.get("next"));
            admin.begin_session(None, &head.headers, &mut response);
            return Ok(response);
        }
        error = Some(unauthorized("This link is used up or has expired"));
    }
    admin.offer_sign_in_link();
    render_form(&table.desired, layout, &query, error)
}

pub async fn submit(
    admin: &Admin,
    table: &Table,
    layout: &Layout,
    head: &Parts,
    body: &mut RequestBody,
    client: SocketAddr,
) -> HttpResult {
    let form = Params::parse(body.read(MAX_FORM_SIZE).await?);
    match check_password(&admin.passwords, table, client.ip(), &form).await {
        Ok(user) => {
            let mut response = layout.redirect(form.get("next"));
            admin.begin_session(Some(user), &head.headers, &mut response);
            Ok(response)
        }
        Err(error) => {
            admin.offer_sign_in_link();
            render_form(&table.desired, layout, &form, Some(error))
        }
    }
}

pub async fn sign_out(cx: &RequestContext<'_>) -> HttpResult {
    let mut response = cx.layout.redirect("/login");
    cx.admin.end_session(&cx.session, cx.headers, &mut response).await;
    Ok(response)
}

/// For a request without a session. After signing in, a GET continues to the page it asked for.
pub fn redirect_to_form(layout: &Layout, head: &Parts, path: &[&str]) -> Response<Bytes> {
    if head.method != Method::GET || path.is_empty() {
        return layout.redirect("/login");
    }
    let requested = head.uri.path_and_query().map_or("", |target| target.as_str());
    let next = requested.strip_prefix(&layout.prefix).unwrap_or(requested);
    layout.redirect(&format!("/login{}", Params::default().link_with("next", next)))
}

impl Admin {
    /// Logs a link that signs in once, if there is no admin and no earlier link is still valid.
    pub fn offer_sign_in_link(&self) {
        let desired = self.desired();
        if has_admin(&desired) {
            return;
        }
        let Some(token) = self.sign_in_link.issue() else { return };
        let base = base_url(&desired.settings, self.listen_address);
        let line = format!("no admin yet; open the console once with {base}/login?token={token}");
        // Nobody can sign in without the link, so it is shown at any log level.
        if tracing::enabled!(tracing::Level::INFO) {
            tracing::info!("{line}");
        } else {
            tracing::error!("{line}");
        }
    }
}

fn has_admin(desired: &Desired) -> bool {
    desired.users.iter().any(|user| user.admin)
}

pub async fn check_password<'a>(
    passwords: &Passwords,
    table: &'a Table,
    client: IpAddr,
    form: &Params,
) -> HttpResult<&'a User> {
    Ok(passwords.check(table, client, form.get("username").trim(), form.get("password")).await?)
}

fn render_form(
    desired: &Desired,
    layout: &Layout,
    params: &Params,
    error: Option<HttpError>,
) -> HttpResult {
    let page = SignInPage {
        layout,
        params,
        has_admin: has_admin(desired),
        methods: SignInMethods::new(desired, params.get("next")),
        alert: error.as_ref().map(Alert::new),
    };
    render_asking(&page, StatusCode::OK, error)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::sync::Arc;
    use std::time::Duration;

    use http::header::RETRY_AFTER;

    use super::*;
    use crate::config::Loader;
    use crate::store::StateFolder;
    use crate::table::compile_offline;

    #[tokio::test(start_paused = true)]
    async fn after_ten_wrong_passwords_the_form_says_when_the_next_try_is_allowed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("remora.yaml");
        std::fs::write(&path, "users: [{name: ada}]").unwrap();
        let loader = Loader::new(&path, &StateFolder::at(folder.path()).unwrap());
        let desired = Arc::new(loader.load().result.unwrap());
        let table = compile_offline(&desired, &[], &[]);
        let layout = Layout::new(&desired.settings, None);
        let passwords = Passwords::default();
        let form = Params::parse("username=ada&password=wrong");
        let try_password = async || {
            let result =
                check_password(&passwords, &table, Ipv4Addr::LOCALHOST.into(), &form).await;
            render_form(&desired, &layout, &form, result.err()).unwrap()
        };

        for _ in 0..10 {
            assert_eq!(try_password().await.status(), StatusCode::UNAUTHORIZED);
        }
        tokio::time::advance(Duration::from_millis(500)).await;
        let throttled = try_password().await;
        assert_eq!(throttled.status(), StatusCode::TOO_MANY_REQUESTS);
        assert_eq!(throttled.headers()[RETRY_AFTER], "6");

        tokio::time::advance(Duration::from_secs(6)).await;
        assert_eq!(try_password().await.status(), StatusCode::UNAUTHORIZED);
        assert_eq!(try_password().await.status(), StatusCode::TOO_MANY_REQUESTS);
    }
}
