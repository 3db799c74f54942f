//! The address and credential with which a client reaches this daemon.

use http::HeaderMap;
use http::header::HOST;
use http::uri::Authority;

use super::service::Admin;
use crate::clients::ClientTransport;
use crate::http::{base_url, request_base_url};

impl Admin {
    /// How a client reaches this daemon. Without `public_url`, that is by the request's own host.
    pub(super) fn client_transport(
        &self,
        headers: &HeaderMap,
        server: Option<&str>,
    ) -> ClientTransport {
        let table = self.table();
        let settings = &table.desired.settings;
        let host = headers.get(HOST).and_then(|host| host.to_str().ok()?.parse::<Authority>().ok());
        // On the state folder's socket, commands send `localhost`, which lacks the listener's port.
        let base = match host {
            Some(host) if host != "localhost" => request_base_url(settings, headers),
            _ => base_url(settings, self.listen_address),
        };
        let has_users = !table.desired.users.is_empty() || settings.oidc.is_some();
        let is_open = table.is_open() && self.identity.listens_on_loopback;
        let allows_anonymous = is_open || settings.anonymous.is_some();
        let needs_key = has_users || !allows_anonymous;
        ClientTransport::http(settings, &base, server, needs_key)
    }
}
