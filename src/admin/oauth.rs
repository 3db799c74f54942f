//! Signing the gateway in to an upstream OAuth server.

use std::time::Duration;

use http::StatusCode;
use tokio::time::timeout;

use super::actor::Actor;
use super::describe::find_user;
use super::error::{HttpResult, bad_request, forbidden};
use super::service::Admin;
use crate::http::HttpError;
use crate::outbound::oauth::{LoginProgress, StartedLogin, redirect_uri};
use crate::table::{Principal, Table};

/// An upstream notices a sign-in at once, unless the machine is overloaded.
const NOTICE_TIMEOUT: Duration = Duration::from_secs(2);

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
        self.require_same_account(actor)?;
        if let Some(user) = user {
            desired.accounts.check_lasts(user)?;
        }
        let redirect_uri = redirect_uri(&desired.settings, self.listen_address);
        let started_by = actor.account_id();
        let started = self.oauth_logins.start(account, redirect_uri, started_by.as_deref()).await;
        started.map_err(|error| HttpError::new(StatusCode::BAD_GATEWAY, error.to_string()))
    }

    pub(super) fn oauth_login_progress(
        &self,
        actor: &Actor,
        server: &str,
        id: &str,
    ) -> HttpResult<LoginProgress> {
        self.require_own_login(actor, server, id)?;
        self.oauth_logins.progress(id).ok_or_else(no_such_login)
    }

    /// Finishes a sign-in from the URL that the browser was redirected to, but could not load.
    pub(super) async fn paste_oauth_redirect(
        &self,
        actor: &Actor,
        server: &str,
        id: &str,
        url: &str,
    ) -> HttpResult<()> {
        self.require_own_login(actor, server, id)?;
        self.oauth_logins.paste(id, url).await.map_err(bad_request)
    }

    /// Waits until the user's upstream has noticed their sign-in, so that a call which follows the
    /// page's answer is not told to sign in again.
    pub(super) async fn wait_until_sign_in_is_live(&self, server: &str, user: &str) {
        let mut published = self.control.table.subscribe();
        let is_waiting =
            || self.table().groups.get(server).is_some_and(|it| it.awaits_own_login(Some(user)));
        let noticed = async { while is_waiting() && published.changed().await.is_ok() {} };
        timeout(NOTICE_TIMEOUT, noticed).await.ok();
    }

    /// A login's id is in its link, so knowing the id proves nothing.
    fn require_own_login(&self, actor: &Actor, server: &str, id: &str) -> HttpResult<()> {
        if self.oauth_logins.was_started_by(id, server, actor.account_id().as_deref()) {
            Ok(())
        } else {
            Err(no_such_login())
        }
    }
}

/// Refuses a key that was given only a part of its user's rights, because a sign-in holds for all
/// of their keys.
pub fn require_full_key(table: &Table, principal: &Principal) -> HttpResult<()> {
    let user = principal.user.as_deref().and_then(|name| find_user(&table.desired, name).ok());
    let mut keys = user.into_iter().flat_map(|user| &user.keys);
    let is_narrowed =
        keys.any(|key| key.is_narrowed && principal.key.as_deref() == Some(&key.name));
    if is_narrowed || !(principal.scopes.mcp || principal.scopes.admin) {
        return Err(forbidden(
            "This key cannot give or replace a credential; use one with the `mcp` or `admin` scope \
             that has no `allow`, `deny` or `ask`",
        ));
    }
    Ok(())
}

fn no_such_login() -> HttpError {
    let message = "This sign-in has expired, or somebody else started it; start again";
    HttpError::new(StatusCode::NOT_FOUND, message)
}

pub fn login_forbidden() -> HttpError {
    forbidden(
        "Without the `admin` scope, you can only sign in yourself, to a `per_user` server that \
         you may use",
    )
}
