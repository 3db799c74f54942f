//! Authenticating callers of the API and of `/metrics` by their key. The console uses a cookie.
//!
//! A `client` of `None` is on the state folder's socket: that is the operator, who needs no key.

use std::net::SocketAddr;

use http::HeaderMap;
use http::header::AUTHORIZATION;

use super::actor::Actor;
use super::error::{HttpResult, forbidden, unauthorized};
use super::oauth::{login_forbidden, require_full_key};
use super::service::Admin;
use crate::config::Scopes;
use crate::table::Credential;

#[derive(Clone, Copy)]
pub enum RequiredScope {
    Admin,
    Metrics,
}

impl RequiredScope {
    fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Metrics => "metrics",
        }
    }

    fn is_in(self, scopes: Scopes) -> bool {
        match self {
            Self::Admin => scopes.admin,
            Self::Metrics => scopes.metrics,
        }
    }
}

/// What a request to the OAuth login routes does.
#[derive(Clone, Copy, PartialEq)]
pub enum LoginStep {
    StartOrPoll,
    /// It replaces or ends a sign-in.
    Finish,
}

impl Admin {
    pub(super) async fn require_scope(
        &self,
        headers: &HeaderMap,
        client: Option<SocketAddr>,
        scope: RequiredScope,
    ) -> HttpResult<Actor> {
        let Some(client) = client else { return Ok(Actor::OPERATOR) };
        let name = scope.name();
        if !headers.contains_key(AUTHORIZATION) {
            return Err(unauthorized(format!("This route needs a key with the `{name}` scope")));
        }
        let table = self.table();
        let (_, principal) = self.identity.authenticate(&table, headers, client.ip()).await?;
        if !scope.is_in(principal.scopes) {
            return Err(forbidden(format!("This key lacks the `{name}` scope")));
        }
        Ok(Actor::new(&principal, principal.scopes.admin))
    }

    /// For the OAuth login routes, which are open to an admin and to any user of `server`.
    pub(super) async fn require_admin_or_user_of(
        &self,
        headers: &HeaderMap,
        client: Option<SocketAddr>,
        server: &str,
        step: LoginStep,
    ) -> HttpResult<Actor> {
        let Some(client) = client else { return Ok(Actor::OPERATOR) };
        let table = self.table();
        let (credential, principal) =
            self.identity.authenticate(&table, headers, client.ip()).await?;
        if matches!(credential, Credential::Nothing { .. }) {
            return Err(unauthorized("This route needs a key"));
        }
        let is_user_of_server = principal.user.is_some()
            && principal.scopes.mcp
            && table.groups.get(server).is_some_and(|group| group.is_reached_by(&principal));
        if !principal.scopes.admin && !is_user_of_server {
            return Err(login_forbidden());
        }
        // A key with the `admin` scope could make itself any other key.
        if step == LoginStep::Finish && !principal.scopes.admin {
            require_full_key(&table, &principal)?;
        }
        Ok(Actor::new(&principal, principal.scopes.admin))
    }
}
