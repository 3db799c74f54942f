//! The MCP session on top of a channel: the handshake, calls, health checks and subscriptions.

mod connection;
mod greeting;
pub mod handshake;
mod health_check;
mod pagination;
mod subscribers;
mod subscriptions;

pub use connection::Connection;
pub use health_check::until_unhealthy;
pub use pagination::{FetchedList, fetch_list};
pub use subscribers::{ResourceUpdates, Subscribers};
pub use subscriptions::SubscriptionSync;
