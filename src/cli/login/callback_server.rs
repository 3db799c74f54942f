//! A small HTTP server that receives the browser's redirect when no daemon runs.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::Response;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::admin::handle_callback_without_daemon;
use crate::capacity::Capacity;
use crate::config::Settings;
use crate::http::{HttpRequest, ResponseBody, Router, serve_tcp};
use crate::identity::Identity;
use crate::outbound::oauth::{Logins, local_redirect_uri, redirect_uri};
use crate::table::{Table, TableHandle};

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns a listener, and the redirect URI that leads to it.
///
/// It takes the daemon's address if it can, because a client that is registered with the provider
/// needs the same redirect URI every time. Otherwise any free port on loopback will do,
/// in plain HTTP, for which `tls` is taken out of the settings.
pub async fn bind_for_redirect(settings: &mut Settings) -> io::Result<(TcpListener, String)> {
    let lacks_certificate = settings.tls.is_some() && settings.certificate().is_none();
    if !lacks_certificate && let Ok(listener) = TcpListener::bind(settings.listen).await {
        let uri = redirect_uri(settings, listener.local_addr()?);
        return Ok((listener, uri));
    }
    settings.tls = None;
    let listener = TcpListener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).await?;
    let uri = local_redirect_uri(settings, listener.local_addr()?);
    Ok((listener, uri))
}

/// What it takes to finish a login, and to tell whose key a browser has sent.
pub struct CallbackState {
    pub logins: Logins,
    pub identity: Identity,
}

impl Router for CallbackState {
    async fn route(&self, request: HttpRequest<'_>) -> Response<ResponseBody> {
        let result = handle_callback_without_daemon(&self.logins, &self.identity, request).await;
        result.unwrap_or_else(|error| error.to_response()).map(ResponseBody::Whole)
    }
}

pub struct CallbackServer {
    closing: CancellationToken,
    task: JoinHandle<()>,
}

impl CallbackServer {
    pub fn spawn(listener: TcpListener, state: CallbackState, table: Table) -> Self {
        let capacity = Capacity::new(table.desired.settings.limits.memory);
        let tables = Arc::new(TableHandle::new(table));
        let closing = CancellationToken::new();
        let serving = serve_tcp(listener, Arc::new(state), tables, capacity, closing.clone());
        Self { closing, task: tokio::spawn(serving) }
    }

    /// Waits briefly for the requests in progress.
    pub async fn finish_responses(self) {
        self.closing.cancel();
        timeout(SHUTDOWN_TIMEOUT, self.task).await.ok();
    }
}
