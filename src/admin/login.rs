//! Signing the gateway in to an OAuth server: `/api/servers/{name}/login` and `/oauth/callback`.

use std::net::SocketAddr;

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Response, StatusCode};
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::json;

use super::Admin;
use super::request::{bad, read_json};
use crate::http::{HttpError, json_response};
use crate::outbound::oauth::{Progress, Started, callback_page, redirect_uri};
use crate::table::Credential;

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

impl Admin {
    /// It needs no key: the `state` in the query is known only to whoever started the sign-in.
    pub(super) async fn oauth_callback(&self, query: &str) -> Response<Bytes> {
        callback_page(self.logins.finish(query).await).map(Bytes::from)
    }

    pub(super) async fn login(
        &self,
        (head, body): (&Parts, Incoming),
        client: Option<SocketAddr>,
        server: &str,
        id: Option<&str>,
    ) -> Result<Response<Bytes>, HttpError> {
        let only_for = self.limited_to(head, client, server).await?;
        let answer = match (&head.method, id) {
            (&Method::POST, None) => {
                let Start { user } = read_json(body).await?;
                let started = self.start_login(server, user, only_for).await?;
                return Ok(json_response(StatusCode::OK, json!(started).to_string()));
            }
            (&Method::GET, Some(id)) => self.progress(id)?,
            (&Method::POST, Some(id)) => {
                let Paste { redirect } = read_json(body).await?;
                self.logins.paste(id, &redirect).await.map_err(bad)?;
                self.progress(id)?
            }
            _ => return Err(HttpError::new(StatusCode::NOT_FOUND, "There is no such route")),
        };
        Ok(json_response(StatusCode::OK, json!(answer).to_string()))
    }

    /// The one user whom the caller may sign in, or `None` for an admin.
    async fn limited_to(
        &self,
        head: &Parts,
        client: Option<SocketAddr>,
        server: &str,
    ) -> Result<Option<String>, HttpError> {
        let Some(client) = client else { return Ok(None) };
        let table = self.control.current.load();
        let (credential, who) =
            self.identity.authenticate(&table, &head.headers, client.ip()).await?;
        let reaches = table.groups.get(server).is_some_and(|group| group.is_reached_by(&who));
        match (credential, &who.user) {
            (Credential::Nothing { .. }, _) => {
                Err(HttpError::new(StatusCode::UNAUTHORIZED, "This route needs a key"))
            }
            _ if who.scopes.admin => Ok(None),
            (_, Some(user)) if who.scopes.mcp && reaches => Ok(Some(user.to_string())),
            _ => Err(not_yours()),
        }
    }

    pub(super) async fn start_login(
        &self,
        server: &str,
        user: Option<String>,
        only_for: Option<String>,
    ) -> Result<Started, HttpError> {
        if only_for.is_some() && user.is_some() && user != only_for {
            return Err(not_yours());
        }
        let desired = self.control.current.load().desired.clone();
        let user = user.as_deref().or(only_for.as_deref());
        // Naming a user fails for a shared sign-in.
        let account = (self.control.context.outbound.account_of(&desired, server, user))
            .map_err(|error| if only_for.is_some() { not_yours() } else { bad(error) })?;
        let started =
            self.logins.start(account, redirect_uri(&desired.settings, self.address)).await;
        started.map_err(|it| HttpError::new(StatusCode::BAD_GATEWAY, it.to_string()))
    }

    pub(super) fn progress(&self, id: &str) -> Result<Progress, HttpError> {
        let gone =
            || HttpError::new(StatusCode::NOT_FOUND, "This sign-in has expired; start again");
        self.logins.progress(id).ok_or_else(gone)
    }
}

fn not_yours() -> HttpError {
    let message = "Without the `admin` scope, you can only sign in yourself, to a `per_user` \
                   server that you may use";
    HttpError::new(StatusCode::FORBIDDEN, message)
}
