//! The open connections to one origin.
//!
//! hyper-util's pool serves any origin, and pays for that on every request. It is used for HTTP/2,
//! where calls share one connection.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::Connection;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tower_service::Service;

use super::Version;
use super::connector::Connector;
use super::failure::NoAnswer;

/// Under the 5 s after which uvicorn, Node and Apache hang up. A call that crosses such a hang-up
/// may have run, so it could not be repeated.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_IDLE: usize = 512;

pub struct Pool {
    pub connector: Connector,
    http2: Option<legacy::Client<Connector, Full<Bytes>>>,
    idle: Mutex<Idle>,
    freed: Notify,
}

#[derive(Default)]
struct Idle {
    /// The newest is last and is used first, so that those not needed grow old.
    links: Vec<(Link, Instant)>,
    is_swept: bool,
}

struct Link {
    sender: SendRequest<Full<Bytes>>,
    /// It leads to a proxy that wants whole URLs.
    is_forwarded: bool,
}

impl Pool {
    pub fn new(connector: Connector, version: Version) -> Self {
        let http2 = (version == Version::Http2).then(|| {
            legacy::Client::builder(TokioExecutor::new())
                .timer(TokioTimer::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(IDLE_TIMEOUT)
                .http2_only(true)
                .build(connector.clone())
        });
        Self { connector, http2, idle: Mutex::default(), freed: Notify::new() }
    }

    /// The request's URI is absolute, and has the pool's origin.
    pub async fn send(
        self: &Arc<Self>,
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>, NoAnswer> {
        if let Some(http2) = &self.http2 {
            let failed =
                |error: legacy::Error| NoAnswer::new(&error, !error.is_connect()).over_http2();
            return http2.request(request).await.map_err(failed);
        }
        let uri = std::mem::take(request.uri_mut());
        loop {
            let (mut link, is_reused) = match self.take() {
                Some(link) => (link, true),
                None => Box::pin(self.wait_for_link(&uri)).await?,
            };
            *request.uri_mut() = match uri.path_and_query() {
                Some(target) if !link.is_forwarded => target.clone().into(),
                _ => uri.clone(),
            };
            match link.sender.try_send_request(request).await {
                Ok(response) => {
                    self.keep_when_free(link);
                    return Ok(response);
                }
                // It was closed while idle, and not a byte of the request has been written.
                Err(mut failed) => match failed.take_message().filter(|_| is_reused) {
                    Some(unsent) => request = unsent,
                    None => return Err(NoAnswer::new(&failed.into_error(), true)),
                },
            }
        }
    }

    /// A new connection, or one that comes free sooner: the server may accept no more. Also says
    /// whether it has been used before.
    async fn wait_for_link(self: &Arc<Self>, uri: &Uri) -> Result<(Link, bool), NoAnswer> {
        let mut connecting = Box::pin(connect(self.connector.clone(), uri.clone()));
        let used = loop {
            tokio::select! {
                biased;
                new = &mut connecting => return Ok((new?, false)),
                () = self.freed.notified() => if let Some(link) = self.take() { break link },
            }
        };
        self.keep_later(connecting.map(Result::ok));
        Ok((used, true))
    }

    fn take(&self) -> Option<Link> {
        let (link, since) = self.idle.lock().links.pop()?;
        (since.elapsed() < IDLE_TIMEOUT).then_some(link)
    }

    /// A connection is free once the whole of its answer has been read.
    fn keep_when_free(self: &Arc<Self>, mut link: Link) {
        if link.sender.is_ready() {
            return self.keep(link);
        }
        self.keep_later(async move { link.sender.ready().await.ok().map(|()| link) });
    }

    fn keep_later(self: &Arc<Self>, link: impl Future<Output = Option<Link>> + Send + 'static) {
        let pool = Arc::downgrade(self);
        tokio::spawn(
            link.map(move |link| link.zip(pool.upgrade()).map(|(link, pool)| pool.keep(link))),
        );
    }

    fn keep(self: &Arc<Self>, link: Link) {
        let mut idle = self.idle.lock();
        if idle.links.len() < MAX_IDLE {
            idle.links.push((link, Instant::now()));
            self.freed.notify_one();
        }
        if !std::mem::replace(&mut idle.is_swept, true) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
    }
}

async fn connect(mut connector: Connector, uri: Uri) -> Result<Link, NoAnswer> {
    let stream = connector.call(uri).await.map_err(|error| NoAnswer::new(&*error, false))?;
    let is_forwarded = stream.connected().is_proxied();
    let (sender, connection) =
        handshake(stream).await.map_err(|error| NoAnswer::new(&error, false))?;
    tokio::spawn(connection);
    Ok(Link { sender, is_forwarded })
}

/// Closes the connections that have grown old, until none is left.
async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(IDLE_TIMEOUT).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut idle = pool.idle.lock();
        idle.links.retain(|(_, since)| since.elapsed() < IDLE_TIMEOUT);
        if idle.links.is_empty() {
            idle.is_swept = false;
            return;
        }
    }
}
