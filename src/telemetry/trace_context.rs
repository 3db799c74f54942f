//! W3C Trace Context: reads the one that a caller sent, and writes the one to send upstream.

use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{SpanContext, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;

/// The length of `tracestate` that the standard asks everybody to pass on.
const MAX_FIELD_BYTES: usize = 512;

/// A trace context as a caller sent it, valid or not.
#[derive(Clone, Copy)]
pub struct IncomingTraceContext<'a> {
    pub traceparent: &'a str,
    pub tracestate: Option<&'a str>,
}

impl IncomingTraceContext<'_> {
    /// `None` if `traceparent` is not valid.
    pub(super) fn parse(self) -> Option<SpanContext> {
        let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &self);
        let span_context = context.span().span_context().clone();
        if span_context.is_valid() { Some(span_context) } else { None }
    }
}

impl Extractor for IncomingTraceContext<'_> {
    /// A field counts as absent if it could not be passed on in an HTTP header.
    fn get(&self, key: &str) -> Option<&str> {
        let text = if key == "traceparent" { self.traceparent } else { self.tracestate? };
        let is_printable = |byte| matches!(byte, b' '..=b'~');
        if text.len() <= MAX_FIELD_BYTES && text.bytes().all(is_printable) {
            Some(text)
        } else {
            None
        }
    }

    fn keys(&self) -> Vec<&str> {
        vec!["traceparent", "tracestate"]
    }
}

/// A trace context to send upstream. Both texts are valid in an HTTP header.
pub struct OutgoingTraceContext {
    pub traceparent: String,
    pub tracestate: Option<String>,
}

impl OutgoingTraceContext {
    /// Makes the span of `context` the parent of whatever the upstream does.
    pub(super) fn from_span(context: &SpanContext) -> Self {
        let trace_id = context.trace_id();
        let span_id = context.span_id();
        let flags = context.trace_flags();
        let tracestate = context.trace_state().header();
        Self {
            traceparent: format!("00-{trace_id}-{span_id}-{flags:02x}"),
            tracestate: if tracestate.is_empty() { None } else { Some(tracestate) },
        }
    }
}
