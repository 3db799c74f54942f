//! Containers that reach only what their `egress` names.
//!
//! ```text
//! ┌─ a network with nothing but loopback ─┐
//! │  server ◀──▶ helper ──────────────────┼─ its stdio ─▶ relay ──▶ the named hosts
//! └───────────────────────────────────────┘              (in Remora)
//! ```
//!
//! The [`helper`] is Remora's own program, in a container whose network the server shares. It catches
//! the server's connections, and decides nothing. The [`Relay`] asks `decision` about each one, dials,
//! and counts `refusals`. `wire` is what passes between the two.

mod decision;
mod hello;
#[cfg(target_os = "linux")]
pub mod helper;
mod own_listener;
mod refusals;
mod relay;
mod route;
mod servers;
mod stream;
mod wire;

pub use own_listener::set_own_listener;
pub use refusals::{EgressStatus, RefusedHost};
pub use relay::Relay;
pub use route::Route;
pub use servers::{Egress, ServerEgress};
