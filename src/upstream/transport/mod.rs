//! JSON-RPC with one server, over stdio, Streamable HTTP or legacy HTTP+SSE.
//!
//! A [`Channel`] sends requests through one of the three transports. The transport hands whatever
//! comes back to the `inbox`, which completes pending requests in the `mux`, passes the server's
//! own requests to the right caller, and reports the rest to an [`EventSink`].

mod channel;
mod conceal;
mod http_body;
mod http_status;
mod inbox;
mod known_tasks;
mod legacy_sse;
mod mux;
mod request;
mod settings;
mod state;
mod stdio;
mod streamable;
#[cfg(test)]
mod tests;

pub use channel::Channel;
pub use http_status::is_auth_or_transient;
pub use known_tasks::Creator;
pub use mux::{CloseReason, UpstreamReply};
pub use request::UpstreamRequest;
pub use settings::{ChannelSettings, EventSink};
