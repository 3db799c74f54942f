//! The HTTP server: the listener, who is connected, the public URL and `HttpError`.
//!
//! It knows no routes. `front` and `admin` are mounted on it through a [`Router`].
//! `listener.rs` accepts connections, and `tcp.rs` picks the protocol of each.
//! `registry.rs` decides whose each connection is, and which to close when there is no room.
//!
//! A path that starts with `http::` always means the `http` crate. Import this module's items by
//! name from `crate::http`, and never the module itself.

mod acceptor;
mod body;
mod client;
mod connection;
mod cookie;
mod error;
mod guard;
mod health;
mod http2;
mod listener;
mod metered;
mod params;
mod public_url;
mod registry;
mod request_body;
mod response;
mod router;
mod slot;
mod streams;
mod target;
mod tcp;
mod tls;
mod unread_body;
mod write_timeout;

pub use body::ResponseBody;
pub use cookie::{Cookie, cookie_values};
pub use error::{HttpError, HttpResult};
pub use health::health_response;
pub use listener::{bind, serve_socket, serve_tcp};
pub use params::{Params, WordFilter};
pub use public_url::{base_url, public_prefix, request_base_url, sse_base, sse_prefix};
pub use request_body::RequestBody;
pub use response::{add_retry_headers, json_response, see_other};
pub use router::{HttpRequest, Router};
#[cfg(test)]
pub use slot::Slots;
pub use target::{check_query, path_segments, query_string};
pub use unread_body::skip_unread_body;
