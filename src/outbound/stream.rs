//! An outbound stream, with the traits that hyper needs.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

use crate::capacity::Charge;
use crate::util::poll_write_joined;

/// Adds to a socket: it joins small writes, knows where it leads, and is counted.
pub struct Stream {
    /// A Unix socket is the end of a tunnel.
    pub io: TokioIo<Either<TcpStream, UnixStream>>,
    /// It leads to a forwarding proxy, which needs the whole URL in each request line.
    pub is_forwarded: bool,
    /// Last, so that it is given back only once the socket is closed.
    pub _charge: Charge,
}

impl Stream {
    pub fn new(socket: Either<TcpStream, UnixStream>, charge: Charge) -> Self {
        Self { io: TokioIo::new(socket), is_forwarded: false, _charge: charge }
    }

    pub fn socket(&self) -> SockRef<'_> {
        match self.io.inner() {
            Either::Left(tcp) => tcp.into(),
            Either::Right(unix) => unix.into(),
        }
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_forwarded)
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        poll_write_joined(self.io.inner_mut(), cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
