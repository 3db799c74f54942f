//! One HTTP/1 connection, which carries one request at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryFutureExt;
use http::{HeaderMap, HeaderName, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::client::legacy::connect::Connection as _;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tower_service::Service;

use super::watched::{Traffic, Watched};
use crate::outbound::connector::Connector;
use crate::outbound::failure;
use crate::protocol::CallError;

/// Less than the 5 s after which uvicorn, Node and Apache close an idle connection. A request that
/// is written just as the server closes may have run, so most would fail and could not be retried.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// A connection is given up this long before its server said it would close it, or halfway there.
const KEEP_ALIVE_MARGIN: Duration = Duration::from_secs(1);
/// A connection that has been idle for less is not worth a system call to see that it is open.
const CHECK_AFTER: Duration = Duration::from_millis(1);
/// How long a server that has begun its answer may take to read the rest of the request.
const UNREAD_REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// What is buffered in each direction, and so the most that an answer's headers may take.
pub const MAX_BUFFER_BYTES: usize = 64 << 10;

const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");

/// Dropping it closes the socket, once any response in progress has been read.
pub struct Connection {
    pub sender: SendRequest<Full<Bytes>>,
    /// It leads to a forwarding proxy, which needs the whole URL in each request line.
    pub is_forwarded: bool,
    /// It has been in the idle list, where the server may have closed it.
    pub was_idle: bool,
    pub idle_timeout: Duration,
    traffic: Arc<Traffic>,
    /// Owns the socket. Left to itself, it would write all of a request before it closed.
    task: AbortHandle,
}

impl Connection {
    pub async fn open(mut connector: Connector, uri: Uri, peer: String) -> Result<Self, CallError> {
        let stream =
            connector.call(uri).await.map_err(|error| failure::connect_failed(&peer, &*error))?;
        let is_forwarded = stream.connected().is_proxied();
        let traffic = Arc::<Traffic>::default();
        let started = Self::start(Watched::new(stream, traffic.clone()), traffic).await;
        let connection = started.map_err(|error| failure::connect_failed(&peer, &error))?;
        tracing::debug!(peer, "opened a connection");
        Ok(Self { is_forwarded, ..connection })
    }

    pub async fn start(
        io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        traffic: Arc<Traffic>,
    ) -> hyper::Result<Self> {
        let (sender, io_task) =
            Builder::new().max_buf_size(MAX_BUFFER_BYTES).handshake(TokioIo::new(io)).await?;
        Ok(Self {
            sender,
            is_forwarded: false,
            was_idle: false,
            idle_timeout: IDLE_TIMEOUT,
            traffic,
            task: tokio::spawn(io_task).abort_handle(),
        })
    }

    pub fn leave_idle_after(&mut self, idle_time: Duration) {
        self.was_idle = true;
        self.traffic.checks_for_close.store(idle_time >= CHECK_AFTER, Relaxed);
    }

    /// Dropping the future closes the socket and frees the request, even if the server reads
    /// nothing. It is not `async`, because that future would hold another copy of the request.
    pub fn send(
        &mut self,
        request: Request<Full<Bytes>>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Full<Bytes>>>>> {
        self.traffic.has_read.store(false, Relaxed);
        let answered = self.sender.try_send_request(request);
        let mut unanswered = AbortOnDrop(Some(&self.task));
        let idle_timeout = &mut self.idle_timeout;
        answered.inspect_ok(move |response| {
            unanswered.disarm();
            if let Some(stated) = stated_timeout(response.headers()) {
                *idle_timeout = IDLE_TIMEOUT.min(stated - KEEP_ALIVE_MARGIN.min(stated / 2));
            }
        })
    }

    /// Whether any byte of an answer to the last request has come.
    pub fn has_read(&self) -> bool {
        self.traffic.has_read.load(Relaxed)
    }

    /// Waits until the response has been read. `None` if the connection cannot be used again.
    pub async fn until_ready(mut self) -> Option<Self> {
        let is_writing = || self.traffic.is_writing.load(Relaxed);
        if is_writing()
            && timeout(UNREAD_REQUEST_TIMEOUT, self.sender.ready()).await.is_err()
            && is_writing()
        {
            self.task.abort();
            return None;
        }
        self.sender.ready().await.ok()?;
        Some(self)
    }
}

struct AbortOnDrop<'a>(Option<&'a AbortHandle>);

impl AbortOnDrop<'_> {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for AbortOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(task) = self.0 {
            task.abort();
        }
    }
}

/// The 5 s of `Keep-Alive: timeout=5, max=100`.
fn stated_timeout(headers: &HeaderMap) -> Option<Duration> {
    let values = headers.get_all(KEEP_ALIVE).into_iter().filter_map(|value| value.to_str().ok());
    let (_, seconds) = values
        .flat_map(|value| value.split([',', ';']))
        .filter_map(|parameter| parameter.split_once('='))
        .find(|(name, _)| name.trim().eq_ignore_ascii_case("timeout"))?;
    Duration::try_from_secs_f64(seconds.trim().trim_matches('"').parse().ok()?).ok()
}
