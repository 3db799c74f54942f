//! The admin API and the web console.
//!
//! `api` and `console` only read requests and write answers. What can be done, and by whom, is in
//! `entries`, `keys`, `access` and `activity`.

mod access;
mod activity;
mod actor;
mod api;
mod clients;
mod console;
mod entries;
mod keys;
mod login;
mod plan;
mod request;

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CACHE_CONTROL, HOST, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use hyper::body::Incoming;

pub use clients::{Client, Way};

use crate::config::{Desired, Scopes};
use crate::dispatch::Gateway;
use crate::http::{HttpError, base_url, request_base_url};
use crate::identity::{Identity, Passwords};
use crate::outbound::oauth::Logins;
use crate::reconcile::Control;
use crate::store::StateFolder;
use actor::Actor;

pub struct Admin {
    control: Arc<Control>,
    gateway: Arc<Gateway>,
    identity: Arc<Identity>,
    state: StateFolder,
    /// Where the gateway listens.
    address: SocketAddr,
    logins: Logins,
    passwords: Passwords,
    sessions: console::Sessions,
    /// Held while a file of the state folder is written.
    writing: Arc<tokio::sync::Mutex<()>>,
}

impl Admin {
    pub fn new(
        control: Arc<Control>,
        gateway: Arc<Gateway>,
        identity: Arc<Identity>,
        state: StateFolder,
        address: SocketAddr,
    ) -> Arc<Self> {
        let (logins, passwords, writing) = Default::default();
        let sessions = console::Sessions::new(&state);
        Arc::new(Self {
            control,
            gateway,
            identity,
            state,
            address,
            logins,
            passwords,
            sessions,
            writing,
        })
    }

    /// `client` is `None` on the state folder's socket, which only the folder's owner can open.
    pub async fn handle(
        &self,
        head: &Parts,
        body: Incoming,
        client: Option<SocketAddr>,
    ) -> Response<Bytes> {
        let mut response =
            self.route(head, body, client).await.unwrap_or_else(|error| error.to_response());
        let headers = response.headers_mut();
        headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }

    async fn route(
        &self,
        head: &Parts,
        body: Incoming,
        client: Option<SocketAddr>,
    ) -> Result<Response<Bytes>, HttpError> {
        let path = request::segments(&self.desired().settings, head.uri.path());
        let path: Vec<_> = path.iter().map(String::as_str).collect();
        match (&head.method, &path[..]) {
            // These two decide for themselves who may pass.
            (&Method::GET, ["oauth", "callback"]) => {
                Ok(self.oauth_callback(head.uri.query().unwrap_or_default()).await)
            }
            (_, ["api", "servers", name, "login", id @ ..]) if id.len() <= 1 => {
                self.login((head, body), client, name, id.first().copied()).await
            }
            (_, ["api", path @ ..]) => {
                let actor = self.require(&head.headers, client, "admin", |it| it.admin).await?;
                self.api(&actor, (head, body), path).await
            }
            (&Method::GET, ["metrics"]) => {
                if !self.desired().settings.telemetry.public_metrics {
                    self.require(&head.headers, client, "metrics", |it| it.metrics).await?;
                }
                Ok(self.metrics())
            }
            (_, path) if let Some(client) = client => {
                self.console((head, body), client, path).await
            }
            _ => Err(request::not_found("such route")),
        }
    }

    async fn require(
        &self,
        headers: &HeaderMap,
        client: Option<SocketAddr>,
        scope: &str,
        has: impl Fn(Scopes) -> bool,
    ) -> Result<Actor, HttpError> {
        let Some(client) = client else { return Ok(Actor::OPERATOR) };
        if !headers.contains_key(AUTHORIZATION) {
            let message = format!("This route needs a key with the `{scope}` scope");
            return Err(HttpError::new(StatusCode::UNAUTHORIZED, message));
        }
        let table = self.control.current.load();
        let (_, who) = self.identity.authenticate(&table, headers, client.ip()).await?;
        if !has(who.scopes) {
            let message = format!("This key lacks the `{scope}` scope");
            return Err(HttpError::new(StatusCode::FORBIDDEN, message));
        }
        Ok(Actor { user: who.user.clone(), is_admin: who.scopes.admin })
    }

    fn desired(&self) -> Arc<Desired> {
        self.control.current.load().desired.clone()
    }

    /// How a client gets in. Without `public_url`, it is by the name that the asker came by.
    fn way_in(&self, headers: &HeaderMap, server: Option<&str>) -> Way {
        let table = self.control.current.load();
        let settings = &table.desired.settings;
        let host = headers.get(HOST).and_then(|host| host.to_str().ok()?.parse::<Authority>().ok());
        // On the state folder's socket, commands send `localhost`, which lacks the listener's port.
        let base = match host {
            Some(host) if host != "localhost" => request_base_url(settings, headers),
            _ => base_url(settings, self.address),
        };
        let is_open = table.is_open() && self.identity.listens_on_loopback;
        let has_people = !table.desired.users.is_empty() || settings.oidc.is_some();
        Way::http(settings, &base, server, has_people || !is_open && settings.anonymous.is_none())
    }
}
