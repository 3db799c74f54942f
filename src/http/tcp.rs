//! One TCP connection, from its first byte: TLS or not, and then HTTP/1 or HTTP/2.

use std::net::SocketAddr;
use std::sync::Arc;

use rustix::io::ioctl_fionread;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connection::{HEADER_TIMEOUT, serve_connection};
use super::http2::serve_http2;
use super::metered::Metered;
use super::router::{Peer, Router, route_request};
use super::slot::Slot;
use super::tls::{HANDSHAKE_RECORD, TlsAcceptor, speaks_http2};
use super::write_timeout::WriteTimeout;
use crate::table::TableHandle;

/// What the connections of a listener share, for as long as it keeps its scheme.
pub struct TcpServer<R> {
    pub router: Arc<R>,
    pub tables: Arc<TableHandle>,
    pub tls: Option<TlsAcceptor>,
    /// After this, a connection ends with the requests in progress.
    pub closing: CancellationToken,
}

impl<R: Router> TcpServer<R> {
    pub async fn serve(self: Arc<Self>, stream: TcpStream, address: SocketAddr, slot: Arc<Slot>) {
        let Some(Some(first)) = self.closing.run_until_cancelled(first_byte(&stream, &slot)).await
        else {
            return;
        };
        stream.set_nodelay(true).ok();
        // Boxed, so that neither is a part of a silent connection's task.
        let served = match &self.tls {
            Some(tls) if first == HANDSHAKE_RECORD => {
                Box::pin(self.serve_tls(tls, stream, address, &slot)).await
            }
            // With `tls`, this is only to refuse the request in words.
            _ => Box::pin(self.serve_plain(stream, address, &slot)).await,
        };
        if let Err(error) = served {
            tracing::debug!(peer = %address, reason = %format_args!("{error:#}"), "connection closed");
        }
    }

    async fn serve_plain(
        &self,
        stream: TcpStream,
        address: SocketAddr,
        slot: &Arc<Slot>,
    ) -> anyhow::Result<()> {
        let stream = WriteTimeout::new(Metered::new(stream, slot));
        Ok(self.serve_http1(stream, Peer { address, speaks_tls: false }, slot).await?)
    }

    async fn serve_tls(
        self: &Arc<Self>,
        tls: &TlsAcceptor,
        stream: TcpStream,
        address: SocketAddr,
        slot: &Arc<Slot>,
    ) -> anyhow::Result<()> {
        let stream = WriteTimeout::new(Metered::under_tls(stream, slot));
        let stream = tokio::select! {
            biased;
            shaken = Box::pin(tls.accept(stream, slot)) => Box::new(shaken?),
            () = slot.evicted() => return Ok(()),
            () = self.closing.cancelled() => return Ok(()),
        };
        let peer = Peer { address, speaks_tls: true };
        if !speaks_http2(&stream) {
            return Ok(self.serve_http1(stream, peer, slot).await?);
        }
        let server = self.clone();
        let respond = move |request, slot| {
            let server = server.clone();
            async move { route_request(&*server.router, &server.tables, request, peer, &slot).await }
        };
        Ok(serve_http2(stream, slot, respond, &self.closing).await?)
    }

    fn serve_http1(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: Peer,
        slot: &Arc<Slot>,
    ) -> impl Future<Output = hyper::Result<()>> {
        let respond =
            move |request| route_request(&*self.router, &self.tables, request, peer, slot);
        serve_connection(stream, slot, respond, &self.closing)
    }
}

/// Waits for the client to speak. `None` if it is evicted or times out before.
async fn first_byte(stream: &TcpStream, slot: &Slot) -> Option<u8> {
    // Not `readable`, which tokio assumes of a socket that has just been accepted.
    let peek = async || {
        let mut byte = [0];
        stream.peek(&mut byte).await.is_ok_and(|size| size > 0).then_some(byte[0])
    };
    tokio::select! {
        biased;
        first = timeout(HEADER_TIMEOUT, peek()) => return first.ok().flatten(),
        () = slot.evicted() => {}
    }
    // A busy runtime may not have noticed yet that a request has arrived, so the kernel is asked.
    if ioctl_fionread(stream).is_ok_and(|size| size > 0) { peek().await } else { None }
}
