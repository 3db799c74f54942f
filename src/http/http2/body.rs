//! The body of an HTTP/2 response, which notices a client that does not read it.
//!
//! Such a client keeps the stream's window shut while the socket stays writable, so no write times
//! out. And once hyper has the end of a body, the stream can no longer be reset. So this body gives
//! hyper one chunk at a time, and ends only when the last has been written.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::task::AtomicWaker;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::http::body::ResponseBody;
use crate::http::write_timeout::WRITE_TIMEOUT;

/// How the writing of one response is going.
#[derive(Default)]
pub struct Progress {
    /// While a chunk is being written: when it began, or last got further.
    waiting_since: Mutex<Option<Instant>>,
    chunk_written: AtomicWaker,
}

impl Progress {
    /// Returns when the client has taken nothing of a chunk for too long.
    pub async fn timed_out(&self) {
        loop {
            let since = self.waiting_since.lock().unwrap_or_else(Instant::now);
            if since.elapsed() >= WRITE_TIMEOUT {
                return;
            }
            sleep_until(since + WRITE_TIMEOUT).await;
        }
    }

    fn restart(&self) {
        *self.waiting_since.lock() = Some(Instant::now());
    }
}

pub struct WatchedBody {
    body: ResponseBody,
    progress: Arc<Progress>,
    is_empty: bool,
}

impl WatchedBody {
    pub fn new(body: ResponseBody, progress: Arc<Progress>) -> Self {
        Self { is_empty: body.is_end_stream(), body, progress }
    }
}

impl Body for WatchedBody {
    type Data = Chunk;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, Infallible>>> {
        let Self { body, progress, .. } = self.get_mut();
        progress.chunk_written.register(cx.waker());
        if progress.waiting_since.lock().is_some() {
            return Poll::Pending;
        }
        let Some(Ok(frame)) = ready!(Pin::new(body).poll_frame(cx)) else {
            return Poll::Ready(None);
        };
        Poll::Ready(Some(Ok(frame.map_data(|bytes| Chunk::new(bytes, progress.clone())))))
    }

    fn is_end_stream(&self) -> bool {
        self.is_empty
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Bytes that report how they are written. hyper drops them when it has written them all.
pub struct Chunk {
    bytes: Bytes,
    progress: Arc<Progress>,
}

impl Chunk {
    fn new(bytes: Bytes, progress: Arc<Progress>) -> Self {
        progress.restart();
        Self { bytes, progress }
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        if count > 0 {
            self.progress.restart();
        }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        *self.progress.waiting_since.lock() = None;
        self.progress.chunk_written.wake();
    }
}
