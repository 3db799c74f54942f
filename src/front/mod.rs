//! Remora as an MCP server: stdio, Streamable HTTP and legacy SSE.
//!
//! Each transport turns bytes into messages and says who sent them. From there on they share one
//! path: `inbound` gives a request its era, and an `exchange` yields what is to be sent back.

mod body;
mod capacity;
mod duplex;
mod exchange;
mod guard;
mod inbound;
mod legacy_sse;
mod listener;
mod oauth;
mod reply;
mod router;
mod sessions;
mod stdio;
mod streamable;

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use hyper::body::Incoming;

pub use listener::{serve_socket, serve_tcp};
pub use reply::{json, refuse};
pub use stdio::serve_stdio;

use crate::dispatch::Gateway;
use crate::identity::Identity;

/// Answers the HTTP routes that are not MCP's. The address is `None` on the state folder's socket.
pub type Fallback = Arc<
    dyn Fn(Request<Incoming>, Option<SocketAddr>) -> BoxFuture<'static, Response<Bytes>>
        + Send
        + Sync,
>;

pub struct Front {
    gateway: Arc<Gateway>,
    identity: Arc<Identity>,
    sessions: sessions::Sessions,
    streams: legacy_sse::Streams,
    capacity: capacity::Capacity,
}

impl Front {
    pub fn new(gateway: Arc<Gateway>, identity: Arc<Identity>) -> Arc<Self> {
        Arc::new(Self {
            gateway,
            identity,
            sessions: Default::default(),
            streams: Default::default(),
            capacity: Default::default(),
        })
    }
}
