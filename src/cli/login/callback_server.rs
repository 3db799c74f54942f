//! A small HTTP server that receives the browser's redirect when no daemon runs.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::admin::handle_callback_without_daemon;
use crate::config::Settings;
use crate::http::HttpRequest;
use crate::identity::Identity;
use crate::outbound::oauth::{Logins, local_redirect_uri, redirect_uri};
use crate::table::Table;

/// Further connections are closed at once.
const MAX_CONNECTIONS: usize = 64;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns a listener, and the redirect URI that leads to it.
///
/// It takes the daemon's address if it can, because a client that is registered with the provider
/// needs the same redirect URI every time. Otherwise any free port on loopback will do.
pub async fn bind_for_redirect(settings: &Settings) -> io::Result<(TcpListener, String)> {
    if let Ok(listener) = TcpListener::bind(settings.listen).await {
        let uri = redirect_uri(settings, listener.local_addr()?);
        return Ok((listener, uri));
    }
    let listener = TcpListener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).await?;
    let uri = local_redirect_uri(listener.local_addr()?);
    Ok((listener, uri))
}

/// What it takes to finish a login, and to tell whose key a browser has sent.
pub struct CallbackState {
    pub logins: Logins,
    pub identity: Identity,
    pub table: Arc<Table>,
}

pub struct CallbackServer {
    connections: TaskTracker,
}

impl CallbackServer {
    pub fn spawn(listener: TcpListener, state: CallbackState) -> Self {
        let connections = TaskTracker::new();
        tokio::spawn(accept_connections(listener, Arc::new(state), connections.clone()));
        Self { connections }
    }

    /// Waits briefly for the open connections, each of which ends after one response.
    pub async fn finish_responses(self) {
        self.connections.close();
        timeout(SHUTDOWN_TIMEOUT, self.connections.wait()).await.ok();
    }
}

async fn accept_connections(
    listener: TcpListener,
    state: Arc<CallbackState>,
    connections: TaskTracker,
) {
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).timer(TokioTimer::new());
    while let Ok((stream, client)) = listener.accept().await {
        if connections.len() >= MAX_CONNECTIONS {
            continue;
        }
        let state = state.clone();
        let service = service_fn(move |request| respond(state.clone(), request, client));
        connections.spawn(builder.serve_connection(TokioIo::new(stream), service));
    }
}

async fn respond(
    state: Arc<CallbackState>,
    request: Request<Incoming>,
    client: SocketAddr,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let request = HttpRequest { table: state.table.clone(), head: &head, body, client };
    let result = handle_callback_without_daemon(&state.logins, &state.identity, request).await;
    Ok(result.unwrap_or_else(|error| error.to_response()).map(Full::new))
}
