//! Accepting connections, limiting their number, and draining them at shutdown.

use std::error::Error;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::body::ResponseBody;
use super::connection::serve_connection;
use super::router::{Router, route_request};
use crate::capacity::offloadable;
use crate::table::TableHandle;

/// Thousands of clients come back at once after a restart.
const BACKLOG: u32 = 4096;
const MAX_DESCRIPTORS: u64 = 65_536;
/// `accept` fails at once for as long as descriptors are short, so the loop would spin.
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);
const BUSY_RESPONSE: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves until `closing`, and then gives the requests in progress `drain_timeout` to finish.
pub async fn serve_tcp(
    listener: TcpListener,
    router: Arc<impl Router>,
    tables: Arc<TableHandle>,
    closing: CancellationToken,
) {
    // Each call may need a second descriptor, for its upstream.
    let max_connections = (raise_descriptor_limit() / 2) as usize;
    let connections = TaskTracker::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = closing.cancelled() => break,
        };
        match accepted {
            Ok((stream, peer)) if connections.len() >= max_connections => {
                tracing::debug!(%peer, max_connections, "connection refused: too many are open");
                refuse_as_busy(stream);
            }
            Ok((stream, peer)) => {
                stream.set_nodelay(true).ok();
                let router = router.clone();
                let tables = tables.clone();
                let closing = closing.clone();
                connections.spawn(offloadable(async move {
                    let respond = |request| route_request(&*router, &tables, request, peer);
                    if let Err(error) = serve_connection(stream, respond, &closing).await {
                        let cause = error.source().map(tracing::field::display);
                        tracing::debug!(%peer, reason = %error, cause, "connection closed");
                    }
                }));
            }
            Err(error) => pause_after_error(&error).await,
        }
    }
    drop(listener);
    connections.close();
    let drain_timeout = tables.load().desired.settings.limits.drain_timeout;
    timeout(drain_timeout, connections.wait()).await.ok();
}

/// Serves the state folder's socket, for as long as the process runs.
pub async fn serve_socket<F: Future<Output = Response<Bytes>> + Send>(
    listener: UnixListener,
    handler: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let handler = handler.clone();
                tokio::spawn(async move {
                    let respond = |request| {
                        handler(request).map(|response| response.map(ResponseBody::Whole))
                    };
                    let never_closing = CancellationToken::new();
                    serve_connection(stream, respond, &never_closing).await.ok();
                });
            }
            Err(error) => pause_after_error(&error).await,
        }
    }
}

/// Answers 503 with one write that cannot block, and closes the connection.
fn refuse_as_busy(stream: TcpStream) {
    // tokio's `try_write` would write nothing until the socket had been polled once.
    if let Ok(mut stream) = stream.into_std() {
        stream.write_all(BUSY_RESPONSE).ok();
    }
}

async fn pause_after_error(error: &io::Error) {
    tracing::warn!("cannot accept a connection: {error}");
    sleep(ACCEPT_RETRY_INTERVAL).await;
}

/// Raises the limit on open files as far as allowed, and returns how many the gateway may use.
fn raise_descriptor_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(MAX_DESCRIPTORS).min(MAX_DESCRIPTORS);
    if current.is_some_and(|current| current < wanted) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).ok();
    }
    getrlimit(Resource::Nofile).current.unwrap_or(wanted).min(wanted)
}
