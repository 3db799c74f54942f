//! OpenTelemetry traces: the spans of each request, and their export to a collector.

mod attributes;
mod backlog;
mod collector_client;
mod environment;
mod exporter;
mod spans;
mod tracer;

pub use attributes::EndedRequest;
pub use environment::warn_of_unsupported_variables;
pub use spans::RequestSpans;
pub use tracer::{Traces, mark_failed};
