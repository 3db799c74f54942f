//! Signing the gateway in to an upstream OAuth server.

use bytes::Bytes;
use http::{Response, StatusCode};

use super::actor::Actor;
use super::error::{HttpResult, bad_request, forbidden};
use super::service::Admin;
use crate::http::HttpError;
use crate::outbound::oauth::{LoginProgress, StartedLogin, callback_page, redirect_uri};

impl Admin {
    /// Starts the sign-in of `user`, or the shared one if there is no user. Whoever is not an admin
    /// can only sign in themselves, and need not give their name.
    pub(super) async fn start_oauth_login(
        &self,
        actor: &Actor,
        server: &str,
        user: Option<&str>,
    ) -> HttpResult<StartedLogin> {
        let user = match (user, actor.restricted_to()) {
            (Some(user), Some(own_name)) if user != own_name => return Err(login_forbidden()),
            (user, own_name) => user.or(own_name),
        };
        let desired = self.desired();
        // This fails if a user is given and the server's sign-in is shared, which keeps shared
        // sign-ins to admins.
        let account = match self.control.context.outbound.find_account(&desired, server, user) {
            Ok(account) => account,
            Err(error) if actor.is_admin => return Err(bad_request(error)),
            Err(_) => return Err(login_forbidden()),
        };
        let redirect_uri = redirect_uri(&desired.settings, self.listen_address);
        let started = self.oauth_logins.start(account, redirect_uri).await;
        started.map_err(|error| HttpError::new(StatusCode::BAD_GATEWAY, error.to_string()))
    }

    pub(super) fn oauth_login_progress(&self, id: &str) -> HttpResult<LoginProgress> {
        self.oauth_logins.progress(id).ok_or_else(|| {
            HttpError::new(StatusCode::NOT_FOUND, "This sign-in has expired; start again")
        })
    }

    /// Finishes a sign-in from the URL that the browser was redirected to, but could not load.
    pub(super) async fn paste_oauth_redirect(&self, id: &str, url: &str) -> HttpResult<()> {
        self.oauth_logins.paste(id, url).await.map_err(bad_request)
    }

    /// Needs no key: the `state` in the query is known only to whoever started the sign-in.
    pub(super) async fn oauth_callback(&self, query: &str) -> Response<Bytes> {
        callback_page(self.oauth_logins.finish(query).await).map(Bytes::from)
    }
}

pub fn login_forbidden() -> HttpError {
    forbidden(
        "Without the `admin` scope, you can only sign in yourself, to a `per_user` server that \
         you may use",
    )
}
