//! Asking the MCP registry for servers, and PyPI and npm for versions.
//!
//! Anybody can publish there, so all text that comes from here is untrusted.

mod api;
mod fetcher;
mod index;
mod server_json;

pub use api::{MAX_RESULTS, McpRegistry};
pub use fetcher::Fetcher;
pub use index::{Mirror, exact_version};
pub use server_json::{Input, Listing, PackageJson, ServerJson, TransportJson};
