//! The way into a container that has no network.

use std::io;

use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};

/// Asks for one connection. It is dropped unanswered if nothing listens in the container.
pub type TunnelRequest = oneshot::Sender<UnixStream>;

/// Leads to one port of one container. Nothing listens for it, so no other program can use it.
#[derive(Clone)]
pub struct Tunnel(mpsc::Sender<TunnelRequest>);

impl Tunnel {
    pub fn new() -> (Self, mpsc::Receiver<TunnelRequest>) {
        let (sender, requests) = mpsc::channel(1);
        (Self(sender), requests)
    }

    pub(super) async fn connect(&self) -> io::Result<UnixStream> {
        let (request, connected) = oneshot::channel();
        self.0.send(request).await.ok();
        connected.await.or(Err(io::ErrorKind::ConnectionRefused.into()))
    }
}
