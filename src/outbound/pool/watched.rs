//! Watches the bytes of an HTTP/1 connection, to know what hyper does not tell.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use hyper_rustls::MaybeHttpsStream;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::outbound::stream::Stream;

/// Shared by a connection's task and the request that uses it.
#[derive(Default)]
pub struct Traffic {
    /// A byte of an answer has come. Each request clears it.
    pub has_read: AtomicBool,
    /// A request has been written only in part.
    pub is_writing: AtomicBool,
    /// Set before a request, to have the kernel asked whether the server has closed. The runtime
    /// may not have heard of that yet, and a request that is unwritten can go elsewhere.
    pub checks_for_close: AtomicBool,
}

/// It lies above TLS, whose own messages are no part of an answer.
pub struct Watched {
    io: TokioIo<MaybeHttpsStream<Stream>>,
    traffic: Arc<Traffic>,
}

impl Watched {
    pub fn new(stream: MaybeHttpsStream<Stream>, traffic: Arc<Traffic>) -> Self {
        Self { io: TokioIo::new(stream), traffic }
    }

    /// Between requests, a server has nothing to send but its goodbye.
    fn is_quiet(&self) -> bool {
        let stream = match self.io.inner() {
            MaybeHttpsStream::Http(stream) => stream,
            MaybeHttpsStream::Https(tls) => tls.inner().get_ref().0.inner(),
        };
        let peeked = stream.socket().peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    fn on_write(&self) {
        self.traffic.is_writing.store(true, Relaxed);
        self.traffic.checks_for_close.store(false, Relaxed);
    }
}

impl AsyncRead for Watched {
    /// hyper reads before it takes a request, and gives the request back if that fails.
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let filled = buffer.filled().len();
        let polled = Pin::new(&mut self.io).poll_read(cx, buffer);
        if buffer.filled().len() > filled {
            self.traffic.has_read.store(true, Relaxed);
        }
        if polled.is_pending() && self.traffic.checks_for_close.load(Relaxed) && !self.is_quiet() {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        }
        polled
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.on_write();
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.on_write();
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    /// hyper flushes only once it has written all that it holds.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.io).poll_flush(cx))?;
        self.traffic.is_writing.store(false, Relaxed);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
