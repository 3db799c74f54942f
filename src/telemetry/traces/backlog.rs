//! Decides which spans may wait in the SDK's queue, which knows neither their sizes nor their users.

use std::collections::VecDeque;

use opentelemetry::Value;
use opentelemetry::trace::Status;
use opentelemetry_sdk::trace::SpanData;
use parking_lot::Mutex;

use super::attributes::USER_NAME;
use crate::capacity::{Charge, Holder, Ledger, Resource};

/// A span takes one more place for each time that it holds this much text.
const BYTES_PER_PLACE: usize = 1024;
/// About what each member of a `tracestate` takes besides its text.
const MEMBER_OVERHEAD_BYTES: usize = 96;

pub struct Backlog {
    places: Ledger,
    state: Mutex<BacklogState>,
}

#[derive(Default)]
struct BacklogState {
    /// One for each span in the queue, oldest first.
    charges: VecDeque<Charge>,
    has_dropped: bool,
}

impl Backlog {
    /// One user alone can queue `queue_size` small spans, and that leaves room for others.
    pub fn new(queue_size: usize) -> Self {
        let places = Ledger::new(Resource::Memory, queue_size.saturating_add(queue_size / 4));
        Self { places, state: Mutex::default() }
    }

    /// The size that the SDK's queue needs, so that it drops nothing itself.
    pub fn max_spans(&self) -> usize {
        self.places.limit()
    }

    /// Whether the span may be queued.
    pub fn admit(&self, span: &SpanData) -> bool {
        let user = span.attributes.iter().find(|attribute| attribute.key.as_str() == USER_NAME);
        let holder = Holder::Caller(user.map(|user| user.value.as_str().into()));
        let charged = self.places.share(holder).charge(1 + text_bytes(span) / BYTES_PER_PLACE);
        let mut state = self.state.lock();
        let Ok(charge) = charged else {
            state.has_dropped = true;
            return false;
        };
        state.charges.push_back(charge);
        true
    }

    /// Frees the places of spans that have left the queue. Returns whether any span was dropped
    /// since the last call.
    pub fn release(&self, spans: usize) -> bool {
        let mut state = self.state.lock();
        for _ in 0..spans {
            state.charges.pop_front();
        }
        std::mem::take(&mut state.has_dropped)
    }
}

/// The size of the parts that callers and servers choose.
fn text_bytes(span: &SpanData) -> usize {
    let mut bytes = span.name.len();
    for attribute in &span.attributes {
        if let Value::String(text) = &attribute.value {
            bytes += text.as_str().len();
        }
    }
    if let Status::Error { description } = &span.status {
        bytes += description.len();
    }
    for context in span.links.iter().map(|link| &link.span_context).chain([&span.span_context]) {
        let state = context.trace_state().header();
        bytes += state.len() + state.matches('=').count() * MEMBER_OVERHEAD_BYTES;
    }
    bytes
}
