//! `type: openapi`: each operation of an API's document becomes a REST tool.
//!
//! `servers` keeps a `catalog` for each server's document. The catalog holds one `operation` for
//! each tool, which is put together from the operation's `parameter`s and its `body`.

mod base_url;
mod body;
mod catalog;
mod combine;
mod document;
mod fetch;
mod inputs;
mod operation;
mod parameter;
mod schema;
mod servers;
mod yaml;

pub use catalog::ApiCatalog;
pub use servers::{OpenApiServers, OpenApiTools};
