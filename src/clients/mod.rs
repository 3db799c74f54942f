//! What connects each well-known MCP client to the gateway.
//!
//! `transport` says how the gateway is reached, `entry` puts that in a client's own terms, and
//! `setup` adds what its user must know. `merge` writes an entry into the text of a client's file.

mod client;
mod entry;
mod json_file;
mod merge;
mod setup;
mod toml_file;
mod transport;

pub use client::McpClient;
pub use merge::Merged;
pub use setup::ClientSetup;
pub use transport::{ClientAuth, ClientTransport};
