//! Remora as an MCP server: stdio, Streamable HTTP and legacy SSE.
//!
//! A transport turns bytes into messages and says who sent them. From there all share one path:
//! `inbound` hands a request to `dispatch`, and an `Exchange` yields what is to be sent back.
//!
//! ```text
//! router ──▶ streamable ─────────────┐
//!    └─────▶ legacy_sse ──▶ duplex ──┴──▶ inbound ──▶ exchange
//!            stdio ───────────┘
//! ```
//!
//! "Modern" is revision 2026-07-28, which has no sessions. "Legacy" is every revision before it.

mod batch;
mod context;
mod duplex;
mod endpoint;
mod exchange;
mod in_flight;
mod inbound;
mod legacy_sse;
mod oauth;
mod outgoing;
mod post_response;
mod refusal;
mod reply;
mod request_body;
mod revision;
mod router;
mod session;
mod session_store;
mod shared;
mod stdio;
mod streamable;
#[cfg(test)]
mod tests;

pub use endpoint::Endpoint;
pub use oauth::resource_metadata;
pub use router::McpRouter;
pub use stdio::serve_stdio;
