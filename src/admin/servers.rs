//! Restarting a server, and signing the gateway out of one.
//!
//! Neither changes a file, so both work under `admin.read_only`.

use http::StatusCode;

use super::actor::Actor;
use super::error::{HttpResult, bad_request, forbidden, not_found};
use super::service::Admin;
use crate::config::Section;
use crate::http::HttpError;
use crate::protocol::clip;

impl Admin {
    /// Returns once the replacement exists, which may still be starting. Calls in flight finish.
    pub(super) async fn restart_server(&self, actor: &Actor, name: &str) -> HttpResult<()> {
        actor.require_admin()?;
        let table = self.table();
        let label = Section::Servers.label(clip(name));
        let refuse =
            |why: &str| Err(HttpError::new(StatusCode::CONFLICT, format!("{label} {why}")));
        let Some(server) = table.desired.server(name) else {
            if table.groups.contains_key(name) {
                return refuse("is a group of declared tools, so nothing runs that could restart");
            }
            return Err(not_found(&label));
        };
        if let Some(reason) = server.disabled_reason() {
            return refuse(&format!("is disabled: {reason}"));
        }
        if table.desired.stopped.contains(name) {
            return refuse("was stopped through the admin API; start it instead");
        }
        tracing::info!("{actor} restarted {label}");
        self.control.restart(name, None).await;
        Ok(())
    }

    /// Ends the sign-in of `user`, or the shared one if there is no user, and returns whether there
    /// was one. Whoever is not an admin can only end their own, and need not give their name.
    pub(super) async fn log_out_of_server(
        &self,
        actor: &Actor,
        server: &str,
        user: Option<&str>,
    ) -> HttpResult<bool> {
        let user = match (user, actor.restricted_to()) {
            (Some(user), Some(own_name)) if user != own_name => return Err(logout_forbidden()),
            (user, own_name) => user.or(own_name),
        };
        self.require_same_account(actor)?;
        let label = Section::Servers.label(clip(server));
        let table = self.table();
        if actor.is_admin && !table.groups.contains_key(server) {
            return Err(not_found(&label));
        }
        // This fails if a user is given and the sign-in is shared, which keeps those to admins.
        let was_signed_in =
            match self.control.context.outbound.sign_out(&table.desired, server, user).await {
                Ok(was_signed_in) => was_signed_in,
                Err(error) if actor.is_admin => return Err(bad_request(error)),
                Err(_) => return Err(logout_forbidden()),
            };
        if was_signed_in {
            tracing::info!(user, "{actor} signed out of {label}");
            // An open session or stream would outlive its token. An API has neither.
            if table.groups.get(server).is_some_and(|group| group.upstream(user).is_some()) {
                self.control.restart(server, user).await;
            }
        }
        Ok(was_signed_in)
    }
}

fn logout_forbidden() -> HttpError {
    forbidden("Without the `admin` scope, you can only end your own sign-in to a `per_user` server")
}
