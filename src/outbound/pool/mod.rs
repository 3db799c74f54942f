//! The open connections to one origin.
//!
//! HTTP/1 connections are pooled here, because hyper-util's pool serves any origin and pays for
//! that on every request. It is still used for HTTP/2, where all calls share one connection.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::Connection as _;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tower_service::Service;

use super::connector::Connector;
use super::failure;
use super::version::HttpVersion;
use crate::protocol::CallError;

/// Less than the 5 s after which uvicorn, Node and Apache close an idle connection. A request that
/// is written just as the server closes may have run, so it would fail and could not be retried.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// Connections in use have no limit.
const MAX_IDLE_CONNECTIONS: usize = 512;

/// The head of a response. Its body is still to be read.
pub type HttpResult = Result<Response<Incoming>, CallError>;

type Http2Client = legacy::Client<Connector, Full<Bytes>>;

pub struct Pool {
    pub connector: Connector,
    /// `None` for HTTP/1, which uses the fields below instead.
    http2: Option<Http2Client>,
    idle: Mutex<IdleList>,
    /// Notified each time that a connection joins `idle`.
    became_idle: Notify,
}

#[derive(Default)]
struct IdleList {
    /// A stack: the newest is used first, so that those which are not needed expire.
    connections: Vec<IdleConnection>,
    /// Whether a task is running [`close_expired`].
    has_expiry_task: bool,
}

struct IdleConnection {
    connection: Connection,
    since: Instant,
}

impl IdleConnection {
    fn is_expired(&self) -> bool {
        self.since.elapsed() >= IDLE_TIMEOUT
    }
}

/// An HTTP/1 connection, which carries one request at a time. Dropping it closes the socket, once
/// any response in progress has been read.
struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// It leads to a forwarding proxy, which needs the whole URL in each request line.
    is_forwarded: bool,
    /// It has been in the idle list, where the server may have closed it.
    was_idle: bool,
}

impl Pool {
    pub fn new(connector: Connector, version: HttpVersion) -> Self {
        let http2 = match version {
            HttpVersion::Http1 => None,
            HttpVersion::Http2 => Some(http2_client(connector.clone())),
        };
        Self { connector, http2, idle: Mutex::default(), became_idle: Notify::new() }
    }

    /// Sends a request whose URI is absolute and has the pool's origin.
    ///
    /// `peer` is what errors and the log call that origin.
    pub async fn send(
        self: &Arc<Self>,
        mut request: Request<Full<Bytes>>,
        peer: &str,
    ) -> HttpResult {
        if let Some(http2) = &self.http2 {
            return http2
                .request(request)
                .await
                .map_err(|error| failure::http2_failed(peer, &error));
        }
        let uri = std::mem::take(request.uri_mut());
        loop {
            let mut connection = match self.take_idle() {
                Some(connection) => connection,
                // Boxed, to keep this rare path out of every call's future.
                None => Box::pin(self.connect_or_wait(&uri, peer)).await?,
            };
            *request.uri_mut() = match uri.path_and_query() {
                Some(target) if !connection.is_forwarded => target.clone().into(),
                _ => uri.clone(),
            };
            match connection.sender.try_send_request(request).await {
                Ok(response) => {
                    self.release(connection);
                    return Ok(response);
                }
                // hyper gives the request back only if it wrote none of it, so a retry is safe.
                Err(mut error) => match error.take_message() {
                    Some(unsent) if connection.was_idle => request = unsent,
                    _ => return Err(failure::no_response(peer, &error.into_error())),
                },
            }
        }
    }

    /// The newest idle connection. If that has expired, so have all the others.
    fn take_idle(&self) -> Option<Connection> {
        let newest = self.idle.lock().connections.pop()?;
        if newest.is_expired() { None } else { Some(newest.connection) }
    }

    /// Opens a connection, but takes one that becomes idle first: the server may accept no more.
    async fn connect_or_wait(
        self: &Arc<Self>,
        uri: &Uri,
        peer: &str,
    ) -> Result<Connection, CallError> {
        let mut connecting = Box::pin(connect(self.connector.clone(), uri.clone(), peer.into()));
        loop {
            tokio::select! {
                biased;
                connected = &mut connecting => return connected,
                () = self.became_idle.notified() => {}
            }
            if let Some(connection) = self.take_idle() {
                // The new connection is kept for a later request.
                self.put_idle_when_ready(connecting.map(Result::ok));
                return Ok(connection);
            }
        }
    }

    /// Returns a connection to the pool, once the whole of its response has been read.
    fn release(self: &Arc<Self>, mut connection: Connection) {
        if connection.sender.is_ready() {
            self.put_idle(connection);
            return;
        }
        self.put_idle_when_ready(async move {
            connection.sender.ready().await.ok()?;
            Some(connection)
        });
    }

    /// Waits for `ready` in a task, which does not keep the pool alive.
    fn put_idle_when_ready(
        self: &Arc<Self>,
        ready: impl Future<Output = Option<Connection>> + Send + 'static,
    ) {
        let pool = Arc::downgrade(self);
        tokio::spawn(ready.map(move |connection| {
            if let (Some(pool), Some(connection)) = (pool.upgrade(), connection) {
                pool.put_idle(connection);
            }
        }));
    }

    /// Closes the connection instead if the idle list is full.
    fn put_idle(self: &Arc<Self>, mut connection: Connection) {
        connection.was_idle = true;
        let mut idle = self.idle.lock();
        if idle.connections.len() < MAX_IDLE_CONNECTIONS {
            idle.connections.push(IdleConnection { connection, since: Instant::now() });
            self.became_idle.notify_one();
        }
        if !idle.has_expiry_task {
            idle.has_expiry_task = true;
            tokio::spawn(close_expired(Arc::downgrade(self)));
        }
    }
}

fn http2_client(connector: Connector) -> Http2Client {
    legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http2_only(true)
        .build(connector)
}

async fn connect(
    mut connector: Connector,
    uri: Uri,
    peer: String,
) -> Result<Connection, CallError> {
    let stream =
        connector.call(uri).await.map_err(|error| failure::connect_failed(&peer, &*error))?;
    let is_forwarded = stream.connected().is_proxied();
    let (sender, io_task) =
        handshake(stream).await.map_err(|error| failure::connect_failed(&peer, &error))?;
    tokio::spawn(io_task);
    tracing::debug!(peer, "opened a connection");
    Ok(Connection { sender, is_forwarded, was_idle: false })
}

/// Closes expired connections at intervals, until none is idle or the pool is dropped.
async fn close_expired(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(IDLE_TIMEOUT).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut idle = pool.idle.lock();
        idle.connections.retain(|connection| !connection.is_expired());
        if idle.connections.is_empty() {
            idle.has_expiry_task = false;
            return;
        }
    }
}

#[cfg(test)]
mod tests;
