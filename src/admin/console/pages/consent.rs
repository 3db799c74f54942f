//! `/oauth/authorize`: a person signs in, and then allows a client or denies it.
//!
//! Every form posts to the page's own address, so the client's request stays in the query and is
//! checked anew each time. Nothing is kept until the person allows.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use http::request::Parts;
use http::{Method, StatusCode};

use super::sign_in::{SignInMethods, check_password};
use crate::admin::Admin;
use crate::admin::console::alert::Alert;
use crate::admin::console::layout::Layout;
use crate::admin::console::render::{render_asking, render_leading_away};
use crate::admin::console::session::KeyProof;
use crate::admin::error::{
    HttpResult, bad_request, csrf_error, forbidden, no_such_route, state_error,
};
use crate::http::{HttpError, Params, RequestBody, query_string, request_base_url, see_other};
use crate::issuer::{AuthorizationError, AuthorizationRequest};
use crate::protocol::clip;
use crate::state::{Narrowing, SignedInBy};
use crate::table::{Credential, Principal, SEARCH_ENDPOINT, Table};

/// It has a field for each server that is ticked.
const MAX_FORM_SIZE: usize = 16 << 10;
const KEY_PROOF_LIFETIME: Duration = Duration::from_mins(15);

#[derive(Template)]
#[template(path = "consent_sign_in.html")]
struct SignInPage<'a> {
    layout: &'a Layout,
    request: &'a AuthorizationRequest,
    /// This page, without the public prefix.
    path: &'a str,
    params: &'a Params,
    methods: SignInMethods,
    alert: Option<Alert>,
}

#[derive(Template)]
#[template(path = "consent.html")]
struct ConsentPage<'a> {
    layout: &'a Layout,
    request: &'a AuthorizationRequest,
    path: &'a str,
    person: &'a Person,
    /// The one server that the client asks for, if it does.
    only_server: Option<&'a str>,
    servers: Vec<&'a str>,
}

/// Who is deciding.
struct Person {
    user: Arc<str>,
    principal: Arc<Principal>,
    signed_in_by: SignedInBy,
    /// The name and value of the hidden field that shows that a decision came from this page.
    proof: (&'static str, String),
}

/// One request to the page.
struct Consent<'a> {
    admin: &'a Admin,
    table: &'a Table,
    layout: &'a Layout,
    head: &'a Parts,
    client: SocketAddr,
    request: AuthorizationRequest,
    path: String,
    form: Params,
}

pub async fn handle(
    admin: &Admin,
    table: &Table,
    layout: &Layout,
    head: &Parts,
    body: &mut RequestBody,
    client: SocketAddr,
) -> HttpResult {
    let settings = &table.desired.settings;
    let server = settings.oauth_server.as_ref().ok_or_else(no_such_route)?;
    let query = Params::parse(query_string(head));
    let issuer = request_base_url(settings, &head.headers);
    let read = admin.issuer.read_authorization((settings, server), issuer, &query, client.ip());
    let request = match read.await {
        Ok(request) => request,
        Err(AuthorizationError::Shown(message)) => return Err(bad_request(message)),
        Err(AuthorizationError::Redirect(url)) => return Ok(see_other(&url)),
    };
    let is_post = head.method == Method::POST;
    let form =
        if is_post { Params::parse(body.read(MAX_FORM_SIZE).await?) } else { Params::default() };
    let path = format!("/oauth/authorize{}", query.link_with("prompt", ""));
    // Both may have taken a while.
    let table = &admin.table();
    let consent = Consent { admin, table, layout, head, client, request, path, form };
    if is_post {
        return consent.submit().await;
    }
    match consent.person_in_session() {
        Some(person) if query.get("prompt") != "login" => consent.ask_for_decision(&person),
        _ => consent.ask_who(None),
    }
}

impl Consent<'_> {
    async fn submit(self) -> HttpResult {
        if let Some(key) = self.form.get_non_empty("key") {
            let checked = self.admin.identity.check_key(self.table, key, self.client.ip());
            return match checked.map_err(HttpError::from).and_then(|(key, _)| self.person_with(key))
            {
                Ok(person) => self.ask_for_decision(&person),
                Err(error) => self.ask_who(Some(error)),
            };
        }
        if self.form.get_non_empty("username").is_none() {
            return self.decide().await;
        }
        match check_password(&self.admin.passwords, self.table, self.client.ip(), &self.form).await
        {
            Ok(user) => {
                let mut response = self.layout.redirect(&self.path);
                self.admin.begin_session(Some(user), &self.head.headers, &mut response);
                Ok(response)
            }
            Err(error) => self.ask_who(Some(error)),
        }
    }

    async fn decide(self) -> HttpResult {
        let person = self.person_who_posted()?;
        if self.form.get_all("decision") != ["allow"] {
            return Ok(see_other(&self.request.deny()));
        }
        self.table.desired.accounts.check_lasts(&person.user)?;
        let narrowing = self.narrowing(&person)?;
        let account = (&*person.user, person.principal.account);
        let allowed =
            self.admin.issuer.allow(self.request, account, person.signed_in_by, narrowing);
        Ok(see_other(&allowed.await.map_err(|error| state_error("a code", &error))?))
    }

    fn narrowing(&self, person: &Person) -> HttpResult<Narrowing> {
        let mut servers = match self.only_server() {
            Some(server) => vec![server.into()],
            None => self.form.get_all("server"),
        };
        servers.sort();
        servers.dedup();
        for server in &servers {
            self.check_server(person, server)?;
        }
        Ok(Narrowing { servers, read_only: self.form.get_non_empty("read_only").is_some() })
    }

    fn check_server(&self, person: &Person, server: &str) -> HttpResult<()> {
        if self.table.groups.contains_key(server) && person.principal.rights.reaches(server) {
            return Ok(());
        }
        Err(forbidden(format!("`{}` has no server `{}`", person.user, clip(server))))
    }

    fn only_server(&self) -> Option<&str> {
        self.request.endpoint.as_deref().filter(|name| *name != SEARCH_ENDPOINT)
    }
}

/// Who is there.
impl Consent<'_> {
    /// The operator is no user, and so has nothing to give.
    fn person_in_session(&self) -> Option<Person> {
        let session = self.admin.current_session(self.table, &self.head.headers)?;
        let principal = self.table.resolve(&session.credential()).ok()?;
        Some(Person {
            user: principal.user.clone()?,
            principal,
            signed_in_by: session.signed_in_by()?,
            proof: ("csrf", session.csrf_token(&self.admin.gateway.signer)),
        })
    }

    fn person_with(&self, key: Credential) -> HttpResult<Person> {
        let principal = self.table.resolve(&key).ok().filter(|principal| principal.scopes.mcp);
        if let (Credential::Key(sha256), Some(principal)) = (key, principal)
            && let Some(user) = principal.user.clone()
        {
            let proof = self.key_proof().issue(sha256, KEY_PROOF_LIFETIME);
            let signed_in_by = SignedInBy::Key(sha256);
            return Ok(Person { user, principal, signed_in_by, proof: ("proof", proof) });
        }
        Err(forbidden("This key is not one for the `mcp` scope"))
    }

    fn person_who_posted(&self) -> HttpResult<Person> {
        if let Some(proof) = self.form.get_non_empty("proof") {
            return self.person_with(self.key_proof().verify(proof).ok_or_else(csrf_error)?);
        }
        let session = self.admin.current_session(self.table, &self.head.headers);
        let signer = &self.admin.gateway.signer;
        if !session.is_some_and(|session| session.verify_csrf_token(signer, self.form.get("csrf")))
        {
            return Err(csrf_error());
        }
        self.person_in_session().ok_or_else(csrf_error)
    }

    /// It is good for this very request of this client, and for nothing else.
    fn key_proof(&self) -> KeyProof<'_> {
        KeyProof { signer: &self.admin.gateway.signer, page: &self.path }
    }
}

/// The two pages.
impl Consent<'_> {
    fn ask_who(&self, error: Option<HttpError>) -> HttpResult {
        let page = SignInPage {
            layout: self.layout,
            request: &self.request,
            path: &self.path,
            params: &self.form,
            methods: SignInMethods::new(&self.table.desired, &self.path),
            alert: error.as_ref().map(Alert::new),
        };
        render_asking(&page, StatusCode::OK, error)
    }

    fn ask_for_decision(&self, person: &Person) -> HttpResult {
        if let Some(server) = self.only_server()
            && let Err(error) = self.check_server(person, server)
        {
            return self.ask_who(Some(error));
        }
        let names = self.table.groups.keys().map(Arc::as_ref);
        let page = ConsentPage {
            layout: self.layout,
            request: &self.request,
            path: &self.path,
            person,
            only_server: self.only_server(),
            servers: names.filter(|name| person.principal.rights.reaches(name)).collect(),
        };
        render_leading_away(&page, StatusCode::OK)
    }
}
