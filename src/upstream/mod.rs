//! Remora as an MCP client.
//!
//! From the wire up: a `mux` pairs answers with requests, a `channel` adds a transport, a
//! `connection` has shaken hands, an `instance` is kept connected by its `supervisor`, and an
//! [`Upstream`] is one server with all of its instances.

mod catalog;
mod channel;
mod conceal;
mod connection;
mod discovery;
mod handshake;
mod instance;
mod legacy_sse;
mod mux;
mod pipe;
mod refresh;
mod run;
mod server;
mod site;
mod streamable;
mod subscriptions;
mod supervisor;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use tokio::sync::Notify;

pub use catalog::Catalog;
pub use channel::Request;
pub use discovery::{Awaited, Catalogs};
pub use server::{CallPermit, Owner, State, Upstream};
pub use subscriptions::{Subscription, Updates};

use crate::config::Limits;
use crate::launch::Launcher;
use crate::outbound::Outbound;
use crate::store::StateFolder;
use crate::telemetry::Telemetry;

/// What all upstreams of one process share.
pub struct Context {
    pub launcher: Launcher,
    pub outbound: Outbound,
    pub telemetry: Telemetry,
    /// Where catalogs are remembered, if they are.
    pub memory: Option<StateFolder>,
    /// Notified when a server's state or catalog has changed.
    pub wake: Arc<Notify>,
    pub limits: ArcSwap<Limits>,
    /// Every caller is the same person, so no server is really shared.
    pub single_principal: AtomicBool,
}
