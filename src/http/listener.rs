//! Listening, giving each connection a task, and draining them at shutdown.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use rustix::io::ioctl_fionread;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::acceptor::Acceptor;
use super::body::ResponseBody;
use super::connection::{HEADER_TIMEOUT, serve_connection};
use super::router::{Router, route_request};
use super::slot::{Slot, Slots};
use crate::capacity::{Capacity, offloadable};
use crate::table::TableHandle;

/// Thousands of clients come back at once after a restart.
const BACKLOG: u32 = 4096;

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves until `closing`, and then gives the requests in progress `drain_timeout` to finish.
pub async fn serve_tcp(
    listener: TcpListener,
    router: Arc<impl Router>,
    tables: Arc<TableHandle>,
    capacity: Capacity,
    closing: CancellationToken,
) {
    let mut acceptor = Acceptor::new(Slots::for_clients(capacity));
    let connections = TaskTracker::new();
    while let Some(((stream, peer), slot)) =
        closing.run_until_cancelled(acceptor.next(|| listener.accept())).await
    {
        let router = router.clone();
        let tables = tables.clone();
        let closing = closing.clone();
        connections.spawn(offloadable(async move {
            if closing.run_until_cancelled(has_first_byte(&stream, &slot)).await != Some(true) {
                return;
            }
            stream.set_nodelay(true).ok();
            let respond = |request| route_request(&*router, &tables, request, peer, &slot);
            // Boxed, so that it is no part of a silent connection's task.
            if let Err(error) = Box::pin(serve_connection(stream, &slot, respond, &closing)).await {
                let cause = error.source().map(tracing::field::display);
                tracing::debug!(%peer, reason = %error, cause, "connection closed");
            }
        }));
    }
    drop(listener);
    connections.close();
    let drain_timeout = tables.load().desired.settings.limits.drain_timeout;
    timeout(drain_timeout, connections.wait()).await.ok();
}

/// Waits for the client to speak. False if it is evicted or times out before.
async fn has_first_byte(stream: &TcpStream, slot: &Slot) -> bool {
    // Not `readable`, which tokio assumes of a socket that has just been accepted.
    let peek = async || stream.peek(&mut [0]).await.is_ok_and(|size| size > 0);
    tokio::select! {
        biased;
        has_spoken = timeout(HEADER_TIMEOUT, peek()) => return has_spoken.unwrap_or(false),
        () = slot.evicted() => {}
    }
    // A busy runtime may not have noticed yet that a request has arrived, so the kernel is asked.
    ioctl_fionread(stream).is_ok_and(|size| size > 0) && peek().await
}

/// Serves the state folder's socket, for as long as the process runs.
pub async fn serve_socket<F: Future<Output = Response<Bytes>> + Send>(
    listener: UnixListener,
    capacity: Capacity,
    handler: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
) {
    let mut acceptor = Acceptor::new(Slots::for_commands(capacity));
    loop {
        let ((stream, _), slot) = acceptor.next(|| listener.accept()).await;
        let handler = handler.clone();
        tokio::spawn(offloadable(async move {
            let respond =
                |request| handler(request).map(|response| response.map(ResponseBody::Whole));
            let never_closing = CancellationToken::new();
            serve_connection(stream, &slot, respond, &never_closing).await.ok();
        }));
    }
}
