//! Remora as an MCP client.
//!
//! From the wire up, each part using only those before it:
//!
//! - `transport`: a channel carries many callers' requests over stdio or HTTP.
//! - `session`: a connection is a channel whose handshake is done.
//! - `catalog`: the tools, prompts and resources that a server lists.
//! - `instance`: one process, container or HTTP session, which a supervisor keeps connected.
//! - `server`: an [`Upstream`] is one server with all of its instances.

mod catalog;
mod changes;
mod context;
mod eviction;
#[cfg(test)]
mod fake_server;
mod health;
mod instance;
mod loops;
mod processes;
mod server;
mod session;
#[cfg(test)]
mod tests;
mod transport;

pub use catalog::{Catalog, Catalogs, PendingCatalog, SessionLists, Variant, repair};
pub use context::UpstreamContext;
pub use health::{Health, ServerState};
pub use instance::{Audience, Owner, Purpose, Subscription, UpstreamTask};
pub use loops::{AskingGateway, Gateways};
pub use processes::UserProcesses;
pub use server::{CallPermit, Upstream};
pub use session::{ResourceUpdates, Subscriber};
pub use transport::{UpstreamReply, UpstreamRequest};
