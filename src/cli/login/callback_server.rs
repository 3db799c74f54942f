//! A small HTTP server that receives the browser's redirect when no daemon runs.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use http::{Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::config::Settings;
use crate::outbound::oauth::{
    CALLBACK_PATH, Logins, callback_page, local_redirect_uri, redirect_uri,
};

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

pub struct CallbackServer {
    connections: TaskTracker,
}

impl CallbackServer {
    pub fn spawn(listener: TcpListener, logins: Logins) -> Self {
        let connections = TaskTracker::new();
        tokio::spawn(accept_connections(listener, logins, connections.clone()));
        Self { connections }
    }

    /// Waits briefly for the open connections, each of which ends after one response.
    pub async fn finish_responses(self) {
        self.connections.close();
        timeout(SHUTDOWN_TIMEOUT, self.connections.wait()).await.ok();
    }
}

async fn accept_connections(listener: TcpListener, logins: Logins, connections: TaskTracker) {
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).timer(TokioTimer::new());
    while let Ok((stream, _)) = listener.accept().await {
        if connections.len() >= MAX_CONNECTIONS {
            continue;
        }
        let logins = logins.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            respond(logins.clone(), request.uri().clone())
        });
        connections.spawn(builder.serve_connection(TokioIo::new(stream), service));
    }
}

async fn respond(logins: Logins, uri: Uri) -> Result<Response<String>, Infallible> {
    // `public_url` may put a prefix before the path.
    if uri.path().ends_with(CALLBACK_PATH) {
        let outcome = logins.finish(uri.query().unwrap_or_default()).await;
        return Ok(callback_page(outcome));
    }
    let mut not_found = Response::default();
    *not_found.status_mut() = StatusCode::NOT_FOUND;
    Ok(not_found)
}
