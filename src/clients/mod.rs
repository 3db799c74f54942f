//! What connects each well-known MCP client to the gateway. Start at `setup`.

mod setup;

pub use setup::{ClientAuth, ClientSetup, ClientTransport, McpClient};
