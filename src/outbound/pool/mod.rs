//! The open connections to one origin.
//!
//! HTTP/1 connections are pooled here, because hyper-util's pool serves any origin and pays for
//! that on every request. It is still used for HTTP/2, where all calls share one connection.

mod connection;
mod watched;

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::ACCEPT;
use http::{Method, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use self::connection::{Connection, IDLE_TIMEOUT, MAX_BUFFER_BYTES};
use super::connector::Connector;
use super::failure;
use super::resend::NeedsNewConnection;
use super::room::{KeepsIdle, Sockets};
use super::version::HttpVersion;
use crate::capacity::Charge;
use crate::protocol::{self, CallError, ErrorKind, headers};

const MAX_IDLE_CONNECTIONS: usize = 512;
/// When sockets run short, a connection that has been idle for this long is closed. A pool that is
/// in steady use keeps the ones that it needs.
const SPARE_AFTER: Duration = Duration::from_millis(20);
/// The connections that may still be opening after their requests have found others.
const MAX_UNWANTED_CONNECTS: usize = 16;
/// What an HTTP/2 server may send before it is read: for one call, and for all together.
const HTTP2_STREAM_WINDOW: u32 = 256 << 10;
const HTTP2_CONNECTION_WINDOW: u32 = 2 << 20;

/// The head of a response. Its body is still to be read.
pub type HttpResult = Result<Response<Incoming>, CallError>;

type Http2Client = legacy::Client<Connector, Full<Bytes>>;

pub struct Pool {
    pub connector: Connector,
    sockets: Arc<Sockets>,
    /// `None` for HTTP/1, which uses the fields below instead.
    http2: Option<Http2Client>,
    idle: Mutex<IdleList>,
    /// Notified each time that a connection joins `idle`.
    became_idle: Notify,
    unwanted_connects: Arc<Semaphore>,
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
        self.since.elapsed() >= self.connection.idle_timeout
    }
}

impl Pool {
    pub fn new(connector: Connector, sockets: &Arc<Sockets>, version: HttpVersion) -> Arc<Self> {
        let http2 = match version {
            HttpVersion::Http1 => None,
            HttpVersion::Http2 => Some(http2_client(connector.clone())),
        };
        let pool = Arc::new(Self {
            connector,
            sockets: sockets.clone(),
            http2,
            idle: Mutex::default(),
            became_idle: Notify::new(),
            unwanted_connects: Arc::new(Semaphore::new(MAX_UNWANTED_CONNECTS)),
        });
        sockets.add_pool(Arc::<Self>::downgrade(&pool));
        pool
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
        let mut stream_charge = None;
        // The rare paths are boxed, to keep them out of every call's future.
        if opens_stream(&request) {
            stream_charge = Some(Box::pin(self.sockets.charge_stream(&uri)).await?);
        }
        let needs_new = request.extensions().get::<NeedsNewConnection>().is_some();
        loop {
            let mut connection = if needs_new {
                self.connect(&uri, peer).await?
            } else if let Some(connection) = self.take_idle() {
                connection
            } else {
                Box::pin(self.connect_or_wait(&uri, peer)).await?
            };
            *request.uri_mut() = match uri.path_and_query() {
                Some(target) if !connection.is_forwarded => target.clone().into(),
                _ => uri.clone(),
            };
            let mut error = match connection.send(request).await {
                Ok(response) => {
                    self.release(connection, stream_charge);
                    return Ok(response);
                }
                Err(error) => error,
            };
            match error.take_message() {
                // hyper gives the request back only if it wrote none of it, so a retry is safe.
                Some(unsent) if connection.was_idle => request = unsent,
                _ => {
                    let mut error = failure::no_response(peer, &error.into_error());
                    if connection.was_idle && !connection.has_read() {
                        error.kind = ErrorKind::ClosedIdle;
                    }
                    return Err(error);
                }
            }
        }
    }

    /// The newest idle connection that has not expired.
    fn take_idle(&self) -> Option<Connection> {
        loop {
            let IdleConnection { mut connection, since } = self.idle.lock().connections.pop()?;
            let idle_time = since.elapsed();
            if idle_time < connection.idle_timeout {
                connection.leave_idle_after(idle_time);
                return Some(connection);
            }
        }
    }

    fn connect(&self, uri: &Uri, peer: &str) -> BoxFuture<'static, Result<Connection, CallError>> {
        Connection::open(self.connector.clone(), uri.clone(), peer.into()).boxed()
    }

    /// Opens a connection, but takes one that becomes idle first: the server may accept no more.
    async fn connect_or_wait(
        self: &Arc<Self>,
        uri: &Uri,
        peer: &str,
    ) -> Result<Connection, CallError> {
        let mut connecting = self.connect(uri, peer);
        loop {
            tokio::select! {
                biased;
                connected = &mut connecting => return connected,
                () = self.became_idle.notified() => {}
            }
            if let Some(connection) = self.take_idle() {
                // The new connection is kept for a later request.
                if let Ok(permit) = self.unwanted_connects.clone().try_acquire_owned() {
                    self.put_idle_when_ready(connecting.map(Result::ok).inspect(|_| drop(permit)));
                }
                return Ok(connection);
            }
        }
    }

    /// Returns a connection to the pool, once the whole of its response has been read.
    fn release(self: &Arc<Self>, connection: Connection, stream_charge: Option<Charge>) {
        if connection.sender.is_ready() {
            self.put_idle(connection);
            return;
        }
        self.put_idle_when_ready(connection.until_ready().inspect(|_| drop(stream_charge)));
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
    fn put_idle(self: &Arc<Self>, connection: Connection) {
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

impl KeepsIdle for Pool {
    fn close_spare(&self) {
        self.idle.lock().connections.retain(|idle| idle.since.elapsed() < SPARE_AFTER);
    }
}

/// Whether it asks an MCP server for a stream of notifications, in either era's way.
fn opens_stream<B>(request: &Request<B>) -> bool {
    let sent = request.headers();
    if request.method() == Method::GET {
        return sent.get(ACCEPT).is_some_and(|accept| accept == headers::EVENT_STREAM);
    }
    sent.get(headers::METHOD).is_some_and(|method| method == protocol::Method::Listen.as_str())
}

fn http2_client(connector: Connector) -> Http2Client {
    legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http2_only(true)
        .http2_initial_stream_window_size(HTTP2_STREAM_WINDOW)
        .http2_initial_connection_window_size(HTTP2_CONNECTION_WINDOW)
        .http2_max_send_buf_size(MAX_BUFFER_BYTES)
        .build(connector)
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
