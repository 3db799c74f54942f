//! What telemetry is told about a request when it arrives, and when it fails.

use std::net::SocketAddr;
use std::sync::Arc;

use super::trace_context::IncomingTraceContext;

/// Between the error of a refusal and its cause, which a user's own log leaves out.
pub const CAUSE_SEPARATOR: &str = "; because ";
/// What a caller is told when a condition denies a call of something that they are listed.
pub const ARGUMENTS_DENIED: &str = "These arguments are not allowed by the access rules";

/// What is known of a request when it arrives.
#[derive(Default)]
pub struct RequestArrival<'a> {
    /// The id of the user's account.
    pub account_id: Option<&'a Arc<str>>,
    /// The name of the user's API key.
    pub key: Option<&'a Arc<str>>,
    /// As the caller wrote it, so it may be anything. Empty if the body was never read.
    pub method: &'a str,
    /// The same method, if it is one that Remora understands.
    pub known_method: Option<&'static str>,
    /// The request's JSON-RPC id, as JSON.
    pub id: Option<&'a [u8]>,
    /// The revision of MCP that the caller speaks.
    pub revision: Option<&'static str>,
    pub session: Option<u64>,
    /// The caller's address. `None` over stdio.
    pub client_address: Option<SocketAddr>,
    /// The trace context in the request's `_meta`.
    pub meta_trace_context: Option<IncomingTraceContext<'a>>,
    /// The trace context in the HTTP headers.
    pub header_trace_context: Option<IncomingTraceContext<'a>>,
}

/// Why a request failed.
#[derive(Clone, Copy)]
pub struct RequestFailure<'a> {
    /// The JSON-RPC error code. `None` for a result with `isError`.
    pub code: Option<i64>,
    pub message: &'a str,
}
