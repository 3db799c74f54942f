//! The name and attributes of a request's spans, by OpenTelemetry's conventions for MCP.

use opentelemetry::KeyValue;
use opentelemetry::trace::{Span as _, Status as SpanStatus};
use opentelemetry_sdk::trace::Span;

use crate::store::log::{RequestLabels, RequestStatus};
use crate::store::split_account_id;
use crate::telemetry::request::{RequestArrival, RequestFailure};
use crate::telemetry::text::truncate;

const MAX_REQUEST_ID_BYTES: usize = 128;
pub const USER_NAME: &str = "user.name";

/// What is known of a request when it ends.
pub struct EndedRequest<'a> {
    pub labels: &'a RequestLabels<'a>,
    /// Whether the method in `labels` is one that Remora understands.
    pub is_known_method: bool,
    pub status: RequestStatus,
    pub failure: Option<RequestFailure<'a>>,
}

pub fn describe_arrival(span: &mut Span, request: &RequestArrival) {
    if let Some(json) = request.id {
        // A string without its quotes, or a number as it was written.
        let id = serde_json::from_slice(json).unwrap_or_else(|_| String::from_utf8_lossy(json));
        set_text(span, "jsonrpc.request.id", truncate(&id, MAX_REQUEST_ID_BYTES));
    }
    if let Some(revision) = request.revision {
        set_text(span, "mcp.protocol.version", revision);
    }
    if let Some(session) = request.session {
        set_text(span, "mcp.session.id", &format!("{session:016x}"));
    }
    if let Some(client) = request.client_address {
        set_text(span, "network.transport", "tcp");
        set_text(span, "network.protocol.name", "http");
        set_text(span, "client.address", &client.ip().to_string());
        span.set_attribute(KeyValue::new("client.port", i64::from(client.port())));
    } else {
        set_text(span, "network.transport", "pipe");
    }
}

/// `target` is the tool, prompt or URI, by the name that it has on this span's side of the gateway.
pub fn describe_ending(span: &mut Span, request: &EndedRequest, target: &str) {
    describe_operation(span, request, target);
    set_text(span, "remora.status", request.status.name());
    if request.status.is_error() {
        describe_error(span, request);
    }
}

fn describe_operation(span: &mut Span, request: &EndedRequest, target: &str) {
    let labels = request.labels;
    let method = if labels.method.is_empty() { "unknown" } else { labels.method };
    set_text(span, "mcp.method.name", method);
    set_text(span, USER_NAME, split_account_id(labels.user).0);
    set_text(span, "remora.server", labels.server);
    match method {
        "tools/call" => {
            set_text(span, "gen_ai.operation.name", "execute_tool");
            set_text(span, "gen_ai.tool.name", target);
        }
        "prompts/get" => set_text(span, "gen_ai.prompt.name", target),
        _ if method.starts_with("resources/") => set_text(span, "mcp.resource.uri", target),
        _ => {}
    }
    // Tracing backends index span names, so nothing that a caller invents goes into one.
    let is_in_catalog = !labels.name.is_empty();
    if matches!(method, "tools/call" | "prompts/get") && is_in_catalog {
        span.update_name(format!("{method} {target}"));
    } else if request.is_known_method {
        span.update_name(method.to_owned());
    }
}

fn describe_error(span: &mut Span, request: &EndedRequest) {
    if let Some(RequestFailure { code: Some(code), message }) = request.failure {
        let code = code.to_string();
        set_text(span, "rpc.response.status_code", &code);
        set_text(span, "error.type", &code);
        span.set_status(SpanStatus::error(message.to_owned()));
        return;
    }
    let is_tool_error = request.failure.is_some()
        && request.status == RequestStatus::Error
        && request.labels.method == "tools/call";
    set_text(span, "error.type", if is_tool_error { "tool_error" } else { request.status.name() });
    // The message of a failure without a code is a tool's result, which does not belong in a trace.
    span.set_status(SpanStatus::error(""));
}

/// Leaves out an attribute whose text is empty.
fn set_text(span: &mut Span, key: &'static str, text: &str) {
    if !text.is_empty() {
        span.set_attribute(KeyValue::new(key, text.to_owned()));
    }
}
