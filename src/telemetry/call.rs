//! One request, from its arrival to its record.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::metrics::SeriesKey;
use super::spans::{Spans, Trace, TraceParent};
use super::{Status, Telemetry, clip};
use crate::store::log::{Labels, Outcome};

// Callers choose these texts, so only their beginnings are kept.
const MOST_METHOD: usize = 128;
const MOST_NAME: usize = 512;
const MOST_ERROR: usize = 1024;
const MOST_ARGUMENTS: usize = 16 * 1024;

#[derive(Default)]
pub struct Begin<'a> {
    pub user: Option<&'a Arc<str>>,
    pub key: Option<&'a Arc<str>>,
    /// May be invented. Empty if the body was never read.
    pub method: &'a str,
    /// The same, if it is one that Remora understands.
    pub known_method: Option<&'static str>,
    /// The request's id, as JSON.
    pub id: Option<&'a [u8]>,
    pub revision: Option<&'static str>,
    pub session: Option<u64>,
    /// None over stdio.
    pub client: Option<SocketAddr>,
    /// From the request's `_meta`.
    pub parent: Option<TraceParent<'a>>,
    /// From the HTTP headers.
    pub header: Option<TraceParent<'a>>,
}

#[derive(Clone, Copy)]
pub struct Failure<'a> {
    /// The JSON-RPC code. None for a result with `isError`.
    pub code: Option<i64>,
    pub message: &'a str,
}

/// A request in progress. Dropping it unfinished records it as cancelled.
pub struct Call {
    telemetry: Telemetry,
    started: Instant,
    user: Option<Arc<str>>,
    key: Option<Arc<str>>,
    known_method: Option<&'static str>,
    /// Empty where the method is known.
    other_method: Box<str>,
    asked_for: Box<str>,
    server: Option<Arc<str>>,
    name: Option<Arc<str>>,
    arguments: Box<[u8]>,
    /// Boxed, so that a call without a trace stays small.
    spans: Option<Box<Spans>>,
    recorded: bool,
}

impl Call {
    pub(super) fn new(telemetry: Telemetry, begin: Begin) -> Self {
        Self {
            started: Instant::now(),
            spans: Spans::begin(&telemetry.0.traces, &begin),
            telemetry,
            user: begin.user.cloned(),
            key: begin.key.cloned(),
            known_method: begin.known_method,
            other_method: match begin.known_method {
                Some(_) => Box::default(),
                None => clip(begin.method, MOST_METHOD).into(),
            },
            asked_for: Box::default(),
            server: None,
            name: None,
            arguments: Box::default(),
            recorded: false,
        }
    }

    /// The tool, prompt or URI as the caller wrote it.
    pub fn asked_for(&mut self, name: &str) {
        self.asked_for = clip(name, MOST_NAME).into();
    }

    /// Where it goes. A name must be one from a catalog, because it becomes a series.
    pub fn routed(&mut self, server: &Arc<str>, name: Option<&Arc<str>>) {
        self.server = Some(server.clone());
        self.name = name.cloned();
    }

    pub fn arguments(&mut self, json: &[u8]) {
        if self.telemetry.0.keeps_arguments.load(Relaxed) {
            self.arguments = json[..json.len().min(MOST_ARGUMENTS)].into();
        }
    }

    /// The trace context to send upstream. Starts the client span, which ends with the call.
    pub fn outgoing(&mut self) -> Option<Trace> {
        Some(self.spans.as_mut()?.outgoing(&self.telemetry.0.traces))
    }

    pub fn finish(mut self, status: Status, error: Option<Failure<'_>>) {
        self.record(status, error);
    }

    fn record(&mut self, status: Status, failure: Option<Failure>) {
        self.recorded = true;
        let duration = self.started.elapsed();
        let failure = failure.map(|it| Failure { message: clip(it.message, MOST_ERROR), ..it });
        let labels = Labels {
            user: self.user.as_deref().unwrap_or_default(),
            key: self.key.as_deref().unwrap_or_default(),
            server: self.server.as_deref().unwrap_or_default(),
            method: self.known_method.unwrap_or(&self.other_method),
            name: clip(self.name.as_deref().unwrap_or_default(), MOST_NAME),
            asked_for: &self.asked_for,
        };
        let (spans, method) = (self.spans.take(), self.known_method);
        let trace_id = spans.map(|spans| spans.end(&labels, method.is_some(), status, failure));
        tracing::debug!(
            user = labels.user,
            server = labels.server,
            method = labels.method,
            name = labels.asked_for,
            status = status.name(),
            micros = duration.as_micros() as u64,
            error = failure.map(|failure| failure.message),
            "request"
        );
        let parts = &self.telemetry.0;
        if let Some(log) = &parts.log {
            log.push_request(&labels, |time| Outcome {
                time,
                micros: duration.as_micros() as u64,
                status,
                error: failure.map_or("", |failure| failure.message),
                trace_id: trace_id.as_ref().map_or(&[], |id| id),
                arguments: &self.arguments,
            });
        }
        let key = SeriesKey { server: self.server.take(), method, name: self.name.take() };
        parts.metrics.count(key, status, duration);
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if !self.recorded {
            self.record(Status::Cancelled, None);
        }
    }
}
