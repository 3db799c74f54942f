//! The MCP session on top of a channel: the handshake, calls, health checks and subscriptions.

mod connection;
mod greeting;
pub mod handshake;
mod health_check;
mod legacy_task;
mod listens;
mod pagination;
mod subscribers;
mod subscriptions;
mod task_listen;
mod update_queue;
mod update_relay;

pub use connection::{Connection, TwinRequest, TwinUse};
pub use health_check::until_unhealthy;
pub use pagination::{BYTES_PER_ENTRY, FetchedList, ListSource, fetch_list};
pub use subscribers::{Confirmation, Subscribers};
pub use subscriptions::SubscriptionSync;
pub use task_listen::listen_to_task;
pub use update_queue::{ResourceUpdates, Subscriber};
pub use update_relay::UpdateRelay;
