//! Tools that Remora serves by calling an API: REST, GraphQL, Connect, gRPC and OpenAPI.
//!
//! [`Backends`] turns the desired state into [`DeclaredTool`]s: `declared` builds those of the
//! files' `tools:`, and `openapi` those of an OpenAPI document. A call then takes these steps:
//!
//! 1. `arguments` coerces and validates what the caller sent. It does the same for a proxied tool
//!    whose arguments a condition reads.
//! 2. `route` has the tool's backend type make a request of it, and sends that.
//! 3. `output` turns the response into a tool result.
//!
//! A backend type is a file such as `graphql.rs`, which implements `http_backend::HttpBackend`, and
//! an arm in `declared::ConfiguredTools::protocol`. What the types share lies below them, in
//! `request`, `response` and `mapping`.

mod arguments;
mod backends;
mod clients;
mod computed;
mod connect;
mod declared;
mod definition;
mod field;
mod graphql;
mod grpc;
mod http_backend;
mod latest;
mod mapping;
mod offline;
mod openapi;
mod output;
mod passed_headers;
mod reachability;
mod request;
mod response;
mod rest;
mod route;
mod style;
mod tool;
mod value;

pub use arguments::{ArgumentContext, CallerIdentity, InputSchema};
pub use backends::{Backends, DeclaredTools};
pub use definition::{apply_hints, method_annotations};
pub use mapping::apply_mapping;
pub use offline::OfflineSchemas;
pub use openapi::{OpenApiTools, document_faults};
pub use output::structured_content;
pub use route::CallContext;
pub use tool::DeclaredTool;
pub use value::plain_text;
