//! Telling a connection's slot what hyper does with it: how its buffers grow, and when it is idle.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::slot::Slot;

/// The most that hyper buffers, which also limits a request's head.
pub const MAX_BUFFER_SIZE: usize = 64 << 10;
/// What hyper and an open event stream add to a silent connection, measured with small requests.
const CONNECTION_SIZE: usize = 20 << 10;
pub const SMALL_REQUEST_SIZE: usize = 4 << 10;
/// What rustls adds to a connection, measured likewise.
const TLS_SIZE: usize = 12 << 10;
/// The most that rustls holds for a client that is slow to read.
pub const TLS_SEND_BUFFER_SIZE: usize = 32 << 10;
/// TLS records and HTTP/2 frames can be work without being requests, which would take turns.
const TLS_READ_IN_A_TURN: usize = 32 << 10;

/// It wraps the socket itself, under any TLS, so that it also sees what never becomes a request.
pub struct Metered<'a, S> {
    stream: S,
    slot: &'a Slot,
    /// The bytes that were read since the last response.
    request_size: usize,
    /// What has been charged for requests that were not small. hyper keeps a buffer that has grown.
    buffer_size: usize,
    tls: Option<TlsUse>,
}

#[derive(Default)]
struct TlsUse {
    /// The bytes that were read since the task last gave way to others.
    read_in_turn: usize,
    is_send_buffer_charged: bool,
}

impl<'a, S> Metered<'a, S> {
    pub fn new(stream: S, slot: &'a Slot) -> Self {
        slot.grow(CONNECTION_SIZE);
        Self { stream, slot, request_size: 0, buffer_size: 0, tls: None }
    }

    pub fn under_tls(stream: S, slot: &'a Slot) -> Self {
        slot.grow(TLS_SIZE);
        Self { tls: Some(TlsUse::default()), ..Self::new(stream, slot) }
    }

    fn count_write(&mut self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if written.is_pending()
            && let Some(tls) = &mut self.tls
            && !tls.is_send_buffer_charged
        {
            tls.is_send_buffer_charged = true;
            self.slot.grow(TLS_SEND_BUFFER_SIZE);
        }
        written
    }

    fn count_read(&mut self, size: usize) {
        if let Some(tls) = &mut self.tls {
            tls.read_in_turn += size;
        }
        self.request_size = (self.request_size + size).min(MAX_BUFFER_SIZE);
        // After a read that fills its buffer, hyper makes room for twice as much.
        let buffer_size = 2 * self.request_size.next_power_of_two();
        if self.request_size > SMALL_REQUEST_SIZE && buffer_size > self.buffer_size {
            self.slot.grow(buffer_size - self.buffer_size);
            self.buffer_size = buffer_size;
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<'_, S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(tls) = &mut self.tls
            && tls.read_in_turn >= TLS_READ_IN_A_TURN
        {
            tls.read_in_turn = 0;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        if Pin::new(&mut self.stream).poll_read(cx, buffer)?.is_pending() {
            self.slot.read_blocked();
            return Poll::Pending;
        }
        self.count_read(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<'_, S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.count_write(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, parts);
        self.count_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    /// hyper flushes only when it has nothing left to write.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        if self.slot.flushed() {
            self.request_size = 0;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
