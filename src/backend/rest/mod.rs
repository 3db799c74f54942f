//! The REST backend type, for the files' tools and for OpenAPI operations alike.

mod backend;
mod body;
mod filter;
mod form;
mod multipart;
mod size;
mod template;

pub use backend::RestBackend;
pub use body::{BodyEncoding, BodyTemplate};
pub use template::{Placeholder, UrlTemplate};
