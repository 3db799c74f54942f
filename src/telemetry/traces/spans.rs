//! Starts and ends the two spans of a request: the server span, and the client span upstream.

use opentelemetry::Context;
use opentelemetry::trace::{Link, Span as _, SpanBuilder, SpanContext, SpanKind, TraceContextExt};
use opentelemetry_sdk::trace::Span;

use super::attributes::{EndedRequest, describe_arrival, describe_ending};
use super::tracer::Traces;
use crate::protocol::Method;
use crate::telemetry::request::RequestArrival;
use crate::telemetry::trace_context::{IncomingTraceContext, OutgoingTraceContext};

pub struct RequestSpans {
    /// The server span's context. With tracing off it is the caller's, to be passed on as it is.
    context: SpanContext,
    /// From the request's arrival to its answer. `None` with tracing off.
    server: Option<Span>,
    /// Its child, from when the request first goes upstream.
    client: Option<Span>,
}

impl RequestSpans {
    /// `None` if tracing is off and the caller sent no trace context. Also for a stream, whose span
    /// would be the slowest of all.
    pub fn start(traces: &Traces, request: &RequestArrival) -> Option<Box<Self>> {
        if request.known_method == Some(Method::Listen.as_str()) {
            return None;
        }
        let from_header = request.header_trace_context.and_then(IncomingTraceContext::parse);
        // The context in `_meta` wins. With both, the header's becomes a link.
        let (parent, link) = match request.meta_trace_context.and_then(IncomingTraceContext::parse)
        {
            Some(from_meta) => (Some(from_meta), from_header),
            None => (from_header, None),
        };
        if !traces.is_enabled() {
            return parent.map(|context| Box::new(Self { context, server: None, client: None }));
        }
        let mut span = start_span(traces, SpanKind::Server, parent, link);
        if span.is_recording() {
            describe_arrival(&mut span, request);
        }
        let context = span.span_context().clone();
        Some(Box::new(Self { context, server: Some(span), client: None }))
    }

    /// The context to send upstream. The first call starts the client span, which a request that is
    /// sent again keeps.
    pub fn outgoing_context(&mut self, traces: &Traces) -> OutgoingTraceContext {
        if self.server.is_some() && self.client.is_none() {
            let parent = Some(self.context.clone());
            self.client = Some(start_span(traces, SpanKind::Client, parent, None));
        }
        match &self.client {
            Some(client) => OutgoingTraceContext::from_span(client.span_context()),
            None => OutgoingTraceContext::from_span(&self.context),
        }
    }

    pub fn trace_id(&self) -> [u8; 16] {
        self.context.trace_id().to_bytes()
    }

    pub fn end(self, request: &EndedRequest) {
        let labels = request.labels;
        // Each side knows a tool or prompt by its own name, but a URI is the same on both.
        let has_upstream_name = !labels.name.is_empty() && !labels.method.starts_with("resources/");
        let upstream_name = if has_upstream_name { labels.name } else { labels.asked_for };
        if let Some(client) = self.client {
            end_span(client, request, upstream_name);
        }
        if let Some(server) = self.server {
            end_span(server, request, labels.asked_for);
        }
    }
}

/// The span gets its real name when it ends, once the request has been routed.
fn start_span(
    traces: &Traces,
    kind: SpanKind,
    parent: Option<SpanContext>,
    link: Option<SpanContext>,
) -> Span {
    let context = match parent {
        Some(parent) => Context::new().with_remote_span_context(parent),
        None => Context::new(),
    };
    let mut builder = SpanBuilder::from_name("unknown").with_kind(kind);
    if let Some(link) = link {
        builder = builder.with_links(vec![Link::with_context(link)]);
    }
    builder.start_with_context(&traces.tracer, &context)
}

fn end_span(mut span: Span, request: &EndedRequest, target: &str) {
    if span.is_recording() {
        describe_ending(&mut span, request, target);
        span.end();
    }
}
