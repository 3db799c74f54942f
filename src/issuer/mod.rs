//! Remora as an OAuth 2.1 authorization server, for MCP clients that know only its URL.
//!
//! A client's way through it:
//!
//! 1. `metadata` says where the endpoints are.
//! 2. The client has a `client_document` at a URL, or gets an id from `registration`.
//! 3. `authorization` checks its request. The console's consent page asks the person, and hands their
//!    answer back here, where it becomes a code.
//! 4. `token` makes the code a grant, refreshes its tokens, and revokes it.
//!
//! Every client is public: it has no secret, and PKCE and its redirect URI stand for it. The tokens
//! are read in `identity`, and `table` works out what a grant may use.

mod authorization;
mod client;
mod client_document;
mod error;
mod metadata;
mod redirect;
mod registration;
mod resource;
mod routes;
mod service;
mod token;

pub use authorization::{AuthorizationError, AuthorizationRequest};
pub use redirect::RedirectUri;
pub use service::Issuer;
