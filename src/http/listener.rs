//! Listening, giving each connection a task, and draining them at shutdown.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use tokio::net::{TcpListener, TcpSocket, UnixListener};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::acceptor::Acceptor;
use super::body::ResponseBody;
use super::connection::serve_connection;
use super::metered::Metered;
use super::router::Router;
use super::slot::Slots;
use super::tcp::TcpServer;
use super::tls::TlsAcceptor;
use super::write_timeout::WriteTimeout;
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
///
/// When `tls` joins or leaves the settings, the connections that are open are drained likewise.
pub async fn serve_tcp(
    listener: TcpListener,
    router: Arc<impl Router>,
    tables: Arc<TableHandle>,
    capacity: Capacity,
    closing: CancellationToken,
) {
    let drain_timeout = || tables.load().desired.settings.limits.drain_timeout;
    let slots = Slots::for_clients(capacity.clone());
    let mut acceptor = Acceptor::new(slots.clone());
    let connections = TaskTracker::new();
    while !closing.is_cancelled() {
        let has_tls = has_tls(&tables);
        let tls = match has_tls.then(|| TlsAcceptor::new(tables.clone(), &capacity)).transpose() {
            Ok(tls) => tls,
            Err(error) => return tracing::error!("cannot set up TLS: {error}"),
        };
        let server = Arc::new(TcpServer {
            router: router.clone(),
            tables: tables.clone(),
            tls,
            closing: closing.child_token(),
        });
        let accept_all = async {
            loop {
                let ((stream, peer), slot) = acceptor.next(|| listener.accept()).await;
                connections.spawn(offloadable(server.clone().serve(stream, peer, slot)));
            }
        };
        tokio::select! {
            biased;
            () = closing.cancelled() => {}
            () = tls_toggled(&tables, has_tls) => {
                let scheme = tables.load().desired.settings.scheme();
                tracing::info!("the listener now speaks {scheme}://, and closes older connections");
                server.closing.cancel();
                slots.close_all_after(drain_timeout());
            }
            () = accept_all => {}
        }
    }
    drop(listener);
    connections.close();
    timeout(drain_timeout(), connections.wait()).await.ok();
}

fn has_tls(tables: &TableHandle) -> bool {
    tables.load().desired.settings.tls.is_some()
}

async fn tls_toggled(tables: &TableHandle, had_tls: bool) {
    let mut published = tables.subscribe();
    while has_tls(tables) == had_tls {
        // It cannot fail while `tables` lives.
        published.changed().await.ok();
    }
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
            let stream = WriteTimeout::new(Metered::new(stream, &slot));
            serve_connection(stream, &slot, respond, &never_closing).await.ok();
        }));
    }
}
