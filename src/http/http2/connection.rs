//! Serving HTTP/2 on one connection. Each stream has a slot and a task of its own.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Method, Request, Response};
use hyper::body::{Body, Incoming};
use hyper::rt::Executor;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::body::{Progress, WatchedBody};
use super::head;
use crate::capacity::offloadable;
use crate::http::body::ResponseBody;
use crate::http::connection::HEADER_TIMEOUT;
use crate::http::metered::{MAX_BUFFER_SIZE, SMALL_REQUEST_SIZE};
use crate::http::slot::Slot;
use crate::http::streams::STREAM_SIZE;

const MAX_STREAMS: u32 = 128;
/// How much of a request's body may be sent before its handler reads it.
const STREAM_WINDOW: u32 = 128 << 10;
/// The same for all streams together, so that one that is not read leaves room for the others.
const CONNECTION_WINDOW: u32 = 2 * STREAM_WINDOW;
/// What HTTP/2 takes beyond HTTP/1: 6 KiB were measured, and more of its write buffer may be used.
const HTTP2_SIZE: usize = 12 << 10;
/// Lets a client read its last answer apart from the GOAWAY.
const GOAWAY_DELAY: Duration = Duration::from_millis(200);
/// After GOAWAY, hyper waits for the answer to a ping, which an idle client may never read.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves until the connection ends, is evicted or has been idle for too long. After `closing`, it
/// ends with the requests in progress.
///
/// `stream` must be metered for `slot`. `respond` gets each request with the slot of its stream.
pub async fn serve_http2<F: Future<Output = Response<ResponseBody>> + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    slot: &Arc<Slot>,
    respond: impl Fn(Request<Incoming>, Arc<Slot>) -> F + Clone + Send + 'static,
    closing: &CancellationToken,
) -> hyper::Result<()> {
    // With the one stream that a connection's charge covers.
    slot.grow(HTTP2_SIZE + STREAM_SIZE);
    let spawner = Spawner::default();
    let request_arrived = Notify::new();
    let service = service_fn(|request| {
        request_arrived.notify_waiters();
        let slot = slot.open_stream(head::size(&request).saturating_sub(SMALL_REQUEST_SIZE));
        let stream = OpenStream { slot, progress: Arc::default() };
        *spawner.next.lock() = Some(stream.clone());
        stream.answer(request, respond.clone())
    });
    let mut builder = http2::Builder::new(spawner.clone());
    builder
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_header_list_size(MAX_BUFFER_SIZE as u32)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW);
    // Python's `h2`, and so httpx, fails every open stream at GOAWAY. So that waits until the
    // answers are out, or until the client has to be told to send its requests elsewhere.
    let goaway_at_closing = async {
        closing.cancelled().await;
        tokio::select! {
            () = slot.without_streams_for(GOAWAY_DELAY) => {}
            () = request_arrived.notified() => {}
        }
    };
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        ended = &mut connection => return ended,
        () = slot.evicted() => return Ok(()),
        () = goaway_at_closing => {}
        () = slot.without_streams_for(HEADER_TIMEOUT) => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        biased;
        ended = connection => ended,
        () = slot.evicted() => Ok(()),
        () = slot.without_streams_for(GOAWAY_TIMEOUT) => Ok(()),
    }
}

#[derive(Clone)]
struct OpenStream {
    slot: Arc<Slot>,
    progress: Arc<Progress>,
}

impl OpenStream {
    async fn answer<F: Future<Output = Response<ResponseBody>>>(
        self,
        mut request: Request<Incoming>,
        respond: impl Fn(Request<Incoming>, Arc<Slot>) -> F,
    ) -> Result<Response<WatchedBody>, Infallible> {
        let is_head = request.method() == Method::HEAD;
        let mut response = match head::to_http1(&mut request) {
            // Boxed, so that it is no part of the task while an event stream stays open.
            Ok(()) => Box::pin(respond(request, self.slot.clone())).await,
            Err(error) => error.to_response().map(ResponseBody::Whole),
        };
        if is_head {
            remove_body(&mut response);
        }
        self.slot.wait_for_client();
        Ok(response.map(|body| WatchedBody::new(body, self.progress)))
    }

    /// Runs hyper's future for this stream. Dropping that before its end resets the stream.
    async fn supervise(self, serving: impl Future) {
        tokio::select! {
            biased;
            _ = serving => {}
            () = self.slot.evicted() => {}
            () = self.progress.timed_out() => {
                tracing::debug!("reset a stream, because its client reads nothing");
            }
        }
    }
}

/// For the response to HEAD. hyper does this by itself only in HTTP/1.
fn remove_body(response: &mut Response<ResponseBody>) {
    let body = std::mem::replace(response.body_mut(), ResponseBody::Whole(Bytes::new()));
    if let Some(length) = body.size_hint().exact().filter(|length| *length > 0) {
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
}

/// Gives each stream its task.
#[derive(Clone, Default)]
struct Spawner {
    /// hyper calls the service for a stream, and right after that hands over an opaque future.
    /// This tells which stream that future serves.
    next: Arc<Mutex<Option<OpenStream>>>,
}

impl<F: Future + Send + 'static> Executor<F> for Spawner {
    fn execute(&self, serving: F) {
        // The only other futures are those of upgrades, which no route makes.
        if let Some(stream) = self.next.lock().take() {
            tokio::spawn(offloadable(stream.supervise(serving)));
        }
    }
}
