//! Remora as an MCP server: stdio, Streamable HTTP and legacy SSE.
//!
//! Each transport turns bytes into messages and says who sent them. From there on they share one
//! path: `inbound` gives a request its era, and an `exchange` yields what is to be sent back.

mod body;
mod capacity;
mod duplex;
mod exchange;
mod inbound;
mod legacy_sse;
mod oauth;
mod reply;
mod router;
mod sessions;
mod stdio;
mod streamable;

use std::sync::Arc;
use std::time::Duration;

pub use oauth::resource_metadata;
pub use router::Endpoint;
pub use stdio::serve_stdio;

use crate::dispatch::Gateway;
use crate::identity::Identity;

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

    /// Runs until the gateway closes.
    pub async fn expire_idle_sessions(self: Arc<Self>) {
        let mut sweeps = tokio::time::interval(Duration::from_secs(60));
        while self.gateway.closing.run_until_cancelled(sweeps.tick()).await.is_some() {
            self.sessions.forget_the_silent();
        }
    }
}
