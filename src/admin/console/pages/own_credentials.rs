//! `/connect/{server}`, where a user gives their own secrets for a server, and signs in to it.
//!
//! Its link names nobody. Whoever opens it shows a session or a key, and connects their own account.

use std::net::SocketAddr;
use std::sync::Arc;

use askama::Template;
use http::header::{LOCATION, REFERRER_POLICY};
use http::request::Parts;
use http::{Method, Response, StatusCode};
use url::Url;

use super::sign_in::MAX_FORM_SIZE;
use crate::admin::Admin;
use crate::admin::actor::Actor;
use crate::admin::console::alert::Alert;
use crate::admin::console::layout::Layout;
use crate::admin::console::paths::encode_segment;
use crate::admin::console::render::{render_asking, render_leading_away, render_with_status};
use crate::admin::console::session::{ConnectKey, Session};
use crate::admin::error::{
    HttpResult, bad_request, forbidden, internal_error, not_found, unauthorized,
};
use crate::admin::given_secrets::NeededSecret;
use crate::admin::oauth::require_full_key;
use crate::config::{Auth, Section};
use crate::http::{HttpError, Params, RequestBody, query_string};
use crate::outbound::oauth::LoginProgress;
use crate::protocol::clip;
use crate::table::{Credential, Group, Principal, Table};

/// It is the same whether or not there is such a server.
#[derive(Template)]
#[template(path = "connect_key.html")]
struct KeyPage<'a> {
    layout: &'a Layout,
    server: &'a str,
    /// The query string with which the console's sign-in form leads back here.
    sign_in_query: String,
    alert: Option<Alert>,
}

#[derive(Template)]
#[template(path = "own_credentials.html")]
struct CredentialsPage<'a> {
    layout: &'a Layout,
    server: &'a str,
    title: &'a str,
    user: &'a str,
    csrf_token: String,
    has_session: bool,
    secrets: Vec<NeededSecret<'a>>,
    sign_in: SignIn,
    /// Whether the provider returns to a loopback address, which another machine cannot load.
    may_need_paste: bool,
    is_just_saved: bool,
    alert: Option<Alert>,
}

#[derive(PartialEq)]
enum SignIn {
    NotNeeded,
    /// It can only start once the secrets are there.
    AfterSecrets,
    Missing,
    Done,
}

/// How the browser has shown who is there.
enum Proof {
    Key(ConnectKey),
    Session(Session),
}

/// A request of a known user, for a server that they may use.
struct Visit<'a> {
    admin: &'a Admin,
    table: &'a Table,
    layout: &'a Layout,
    head: &'a Parts,
    group: &'a Group,
    user: &'a str,
    principal: &'a Principal,
    proof: Proof,
}

/// `action` is what follows the server's name in the path.
pub async fn handle(
    admin: &Admin,
    layout: &Layout,
    head: &Parts,
    body: &mut RequestBody,
    client: SocketAddr,
    server: &str,
    action: &[&str],
) -> HttpResult {
    let mut form = Params::default();
    if head.method == Method::POST {
        let bytes = match find_visitor(admin, &admin.table(), head, server) {
            Some((_, principal)) => {
                body.charge_to(principal.holder(), &admin.gateway.capacity.memory);
                body.read_fields().await
            }
            None => body.read(MAX_FORM_SIZE).await,
        };
        form = Params::parse(bytes?);
    }
    // Only now, since a body can take long enough for a key to be revoked.
    let table = admin.table();
    // A secret may be called `key` too, but its form has a token.
    if form.get("csrf").is_empty()
        && let Some(key) = form.get_non_empty("key")
    {
        return open_with_key(admin, &table, layout, head, client, server, key)
            .or_else(|failure| ask_for_key(layout, server, Some(failure)));
    }
    let Some((proof, principal)) = find_visitor(admin, &table, head, server) else {
        let expired = || unauthorized("Nothing was changed; show again who you are");
        return ask_for_key(layout, server, (head.method == Method::POST).then(expired));
    };
    let (group, user) = find_group(&table, &principal, server)?;
    let visit =
        Visit { admin, table: &table, layout, head, group, user, principal: &principal, proof };
    if head.method != Method::POST {
        return visit.render(None);
    }
    visit.submit(action, &form).await.or_else(|failure| visit.render(Some(&failure)))
}

/// A key counts before a session, because it was given for this very page.
fn find_visitor(
    admin: &Admin,
    table: &Table,
    head: &Parts,
    server: &str,
) -> Option<(Proof, Arc<Principal>)> {
    if let Some((proof, principal)) = admin.current_connect_key(table, &head.headers, server) {
        return Some((Proof::Key(proof), principal));
    }
    let session = admin.current_session(table, &head.headers)?;
    let principal = table.resolve(&session.credential()).ok()?;
    principal.user.is_some().then_some((Proof::Session(session), principal))
}

/// The server and the user's name. A server that the rules keep from them is reported as missing.
fn find_group<'a>(
    table: &'a Table,
    who: &'a Principal,
    server: &str,
) -> HttpResult<(&'a Group, &'a str)> {
    let group = table.groups.get(server).filter(|_| who.rights.reaches(server));
    let group = group.ok_or_else(|| not_found(Section::Servers.label(clip(server))))?;
    let user = who.user.as_deref().filter(|user| table.desired.user(user).is_some());
    let unlisted = "Only users whom the gateway's files list can have credentials of their own; \
                    ask an admin to add you";
    Ok((group, user.ok_or_else(|| forbidden(unlisted))?))
}

fn open_with_key(
    admin: &Admin,
    table: &Table,
    layout: &Layout,
    head: &Parts,
    client: SocketAddr,
    server: &str,
    key: &str,
) -> HttpResult {
    let (credential, principal) = admin.identity.check_key(table, key, client.ip())?;
    let Credential::Key(hash) = credential else {
        return Err(unauthorized("That is not an API key"));
    };
    require_full_key(table, &principal)?;
    find_group(table, &principal, server)?;
    let mut response = layout.redirect(&page_path(server));
    admin.set_connect_key(Some(hash), server, &head.headers, &mut response);
    Ok(response)
}

fn ask_for_key(layout: &Layout, server: &str, failure: Option<HttpError>) -> HttpResult {
    let page = KeyPage {
        layout,
        server: clip(server),
        sign_in_query: Params::default().link_with("next", &page_path(server)),
        alert: failure.as_ref().map(Alert::new),
    };
    render_asking(&page, StatusCode::UNAUTHORIZED, failure)
}

fn page_path(server: &str) -> String {
    format!("/connect/{}", encode_segment(server))
}

impl Visit<'_> {
    async fn submit(&self, action: &[&str], form: &Params) -> HttpResult {
        let signer = &self.admin.gateway.signer;
        let is_genuine = match &self.proof {
            Proof::Key(proof) => proof.verify_csrf_token(signer, form.get("csrf")),
            Proof::Session(session) => session.verify_csrf_token(signer, form.get("csrf")),
        };
        if !is_genuine {
            return Err(forbidden("That form was not this page's, so nothing was changed"));
        }
        let path = page_path(&self.group.name);
        match action {
            [] => self.save(form).await?,
            ["remove"] => self.remove(form.get("secret")).await?,
            ["login"] => return self.start_sign_in().await,
            ["logout"] => {
                self.admin.log_out_of_server(&self.actor(), &self.group.name, None).await?;
                return Ok(self.layout.redirect(&path));
            }
            ["paste"] => self.paste_redirect(form.get("redirect")).await?,
            ["leave"] => {
                let mut response = self.layout.redirect(&path);
                self.admin.set_connect_key(
                    None,
                    &self.group.name,
                    &self.head.headers,
                    &mut response,
                );
                return Ok(response);
            }
            _ => return Err(not_found("such form")),
        }
        Ok(self.layout.redirect(&format!("{path}?saved=1")))
    }

    /// An empty field keeps what is stored. One faulty value keeps all from being saved.
    async fn save(&self, form: &Params) -> HttpResult<()> {
        let mut values = Vec::new();
        for secret in self.secrets() {
            // The form's own token comes first, should a secret have its name.
            let mut typed = form.get_all(secret.name).into_iter();
            let typed = typed.nth(usize::from(secret.name == "csrf")).unwrap_or_default();
            if let Some(value) = secret.read(&typed)? {
                values.push((secret.name.to_owned(), Some(value)));
            }
        }
        if values.is_empty() {
            return Err(bad_request("Nothing was saved, because every field was empty"));
        }
        self.admin.set_given_secrets(&self.actor(), &self.group.name, values).await
    }

    async fn remove(&self, name: &str) -> HttpResult<()> {
        let mut secrets = self.secrets().into_iter();
        let Some(secret) = secrets.find(|secret| secret.name == name) else {
            return Err(not_found("such secret"));
        };
        let removal = vec![(secret.name.to_owned(), None)];
        self.admin.set_given_secrets(&self.actor(), &self.group.name, removal).await
    }

    async fn start_sign_in(&self) -> HttpResult {
        if !matches!(self.sign_in(), SignIn::Missing | SignIn::Done) {
            return Err(bad_request("There is no sign-in for you to start"));
        }
        let started = self.admin.start_oauth_login(&self.actor(), &self.group.name, None).await;
        let started = started.map_err(|failure| self.without_details(failure))?;
        Response::builder()
            .status(StatusCode::SEE_OTHER)
            .header(LOCATION, started.url)
            .header(REFERRER_POLICY, "no-referrer")
            .body(Default::default())
            .map_err(internal_error)
    }

    async fn paste_redirect(&self, redirect: &str) -> HttpResult<()> {
        let (actor, server) = (self.actor(), &*self.group.name);
        let url = Url::parse(redirect.trim()).ok();
        let query = Params::parse(url.as_ref().and_then(Url::query).unwrap_or_default());
        let id = query.get("state");
        self.admin.paste_oauth_redirect(&actor, server, id, redirect).await?;
        match self.admin.oauth_login_progress(&actor, server, id)? {
            LoginProgress::Failed { error } => {
                Err(self.without_details(HttpError::new(StatusCode::BAD_GATEWAY, error)))
            }
            LoginProgress::Waiting | LoginProgress::Done { .. } => {
                self.admin.wait_until_sign_in_is_live(server, self.user).await;
                Ok(())
            }
        }
    }

    /// What went wrong with a provider may name its address or the server's.
    fn without_details(&self, failure: HttpError) -> HttpError {
        if failure.status != StatusCode::BAD_GATEWAY {
            return failure;
        }
        let server = &*self.group.name;
        tracing::warn!(server, user = self.user, "a sign-in failed: {}", failure.message);
        let message = "The sign-in failed at the provider; try again, or ask an admin, who finds \
                       the cause in the log";
        HttpError::new(failure.status, message)
    }

    fn render(&self, failure: Option<&HttpError>) -> HttpResult {
        let signer = &self.admin.gateway.signer;
        let server = &*self.group.name;
        let display_name = self.group.server.as_ref().and_then(|it| it.display_name.as_deref());
        let query = Params::parse(query_string(self.head));
        let page = CredentialsPage {
            layout: self.layout,
            server,
            title: display_name.unwrap_or(server),
            user: self.user,
            csrf_token: match &self.proof {
                Proof::Key(proof) => proof.csrf_token(signer),
                Proof::Session(session) => session.csrf_token(signer),
            },
            has_session: matches!(self.proof, Proof::Session(_)),
            secrets: self.secrets(),
            sign_in: self.sign_in(),
            may_need_paste: self.table.desired.settings.public_url.is_none(),
            is_just_saved: failure.is_none() && !query.get("saved").is_empty(),
            alert: failure.map(Alert::new),
        };
        let status = failure.map_or(StatusCode::OK, |failure| failure.status);
        if page.can_sign_in() {
            render_leading_away(&page, status)
        } else {
            render_with_status(&page, status)
        }
    }

    fn secrets(&self) -> Vec<NeededSecret<'_>> {
        NeededSecret::all(self.table, self.principal, self.group)
    }

    fn sign_in(&self) -> SignIn {
        let is_own_sign_in = |auth: &Auth| match auth {
            Auth::OAuth(oauth) => oauth.user.is_some() && !oauth.client_credentials,
            _ => false,
        };
        let needed = self.table.own_credentials(self.principal, self.group);
        if !needed.iter().any(|credentials| is_own_sign_in(&credentials.http.auth)) {
            return SignIn::NotNeeded;
        }
        let outbound = &self.admin.control.context.outbound;
        match outbound.find_account(&self.table.desired, &self.group.name, Some(self.user)) {
            Ok(account) if account.needs_login() => SignIn::Missing,
            Ok(_) => SignIn::Done,
            Err(_) => SignIn::AfterSecrets,
        }
    }

    /// Never an admin, since the page acts for its own user alone.
    fn actor(&self) -> Actor {
        Actor::new(self.principal, false)
    }
}

impl CredentialsPage<'_> {
    fn can_sign_in(&self) -> bool {
        matches!(self.sign_in, SignIn::Missing | SignIn::Done)
    }

    fn has_fields(&self) -> bool {
        self.secrets.iter().any(NeededSecret::can_be_given)
    }

    fn needs_nothing(&self) -> bool {
        self.secrets.is_empty() && self.sign_in == SignIn::NotNeeded
    }

    fn lacks_secret(&self) -> bool {
        self.secrets.iter().any(NeededSecret::is_missing)
    }

    fn is_complete(&self) -> bool {
        !self.lacks_secret() && matches!(self.sign_in, SignIn::NotNeeded | SignIn::Done)
    }
}
