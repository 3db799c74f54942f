//! Follows one request from its arrival, and at its end writes it to the logs, metrics and traces.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::metrics::SeriesKey;
use super::request::{RequestArrival, RequestFailure};
use super::sinks::Sinks;
use super::text::truncate;
use super::trace_context::OutgoingTraceContext;
use super::traces::{EndedRequest, RequestSpans};
use crate::store::log::{RequestLabels, RequestOutcome, RequestStatus};
use crate::store::split_account_id;

// Callers and servers choose these texts, so only their beginnings are kept.
const MAX_METHOD_BYTES: usize = 128;
const MAX_NAME_BYTES: usize = 512;
const MAX_ERROR_BYTES: usize = 1024;
const MAX_ARGUMENTS_BYTES: usize = 16 * 1024;

/// Collects what becomes known of a request in progress, and records it exactly once. Dropping it
/// unfinished records the request as cancelled.
pub struct CallRecorder {
    sinks: Arc<Sinks>,
    started: Instant,
    account_id: Option<Arc<str>>,
    key: Option<Arc<str>>,
    known_method: Option<&'static str>,
    /// Empty if the method is known, so that the usual request allocates nothing for it.
    unknown_method: Box<str>,
    asked_for: Box<str>,
    server: Option<Arc<str>>,
    /// The tool, prompt or resource as the server's catalog names it.
    name: Option<Arc<str>>,
    arguments: Box<[u8]>,
    /// Boxed, so that the recorder of a request without a trace stays small.
    spans: Option<Box<RequestSpans>>,
    is_recorded: bool,
}

impl CallRecorder {
    pub(super) fn new(sinks: Arc<Sinks>, request: RequestArrival) -> Self {
        Self {
            started: Instant::now(),
            spans: RequestSpans::start(&sinks.traces, &request),
            sinks,
            account_id: request.account_id.cloned(),
            key: request.key.cloned(),
            known_method: request.known_method,
            unknown_method: match request.known_method {
                Some(_) => Box::default(),
                None => truncate(request.method, MAX_METHOD_BYTES).into(),
            },
            asked_for: Box::default(),
            server: None,
            name: None,
            arguments: Box::default(),
            is_recorded: false,
        }
    }

    /// Sets the tool, prompt or URI as the caller wrote it.
    pub fn set_asked_for(&mut self, name: &str) {
        self.asked_for = truncate(name, MAX_NAME_BYTES).into();
    }

    /// Sets where the request goes. `name` must come from a catalog and never from the caller,
    /// because each name becomes a series of the metrics.
    pub fn set_route(&mut self, server: &Arc<str>, name: Option<&Arc<str>>) {
        self.server = Some(server.clone());
        self.name = name.cloned();
    }

    /// Keeps the arguments, if `log.arguments` is set.
    pub fn set_arguments(&mut self, json: &[u8]) {
        if self.sinks.logs_arguments.load(Relaxed) {
            self.arguments = json[..json.len().min(MAX_ARGUMENTS_BYTES)].into();
        }
    }

    /// The trace context to send upstream. Starts the client span, which ends with the request.
    pub fn outgoing_trace_context(&mut self) -> Option<OutgoingTraceContext> {
        let spans = self.spans.as_mut()?;
        Some(spans.outgoing_context(&self.sinks.traces))
    }

    pub fn finish(mut self, status: RequestStatus, failure: Option<RequestFailure<'_>>) {
        self.record(status, failure);
    }

    fn record(&mut self, status: RequestStatus, mut failure: Option<RequestFailure>) {
        self.is_recorded = true;
        let duration = self.started.elapsed();
        if let Some(failure) = &mut failure {
            failure.message = truncate(failure.message, MAX_ERROR_BYTES);
        }
        let error = failure.map(|failure| failure.message);
        let labels = RequestLabels {
            user: self.account_id.as_deref().unwrap_or_default(),
            key: self.key.as_deref().unwrap_or_default(),
            server: self.server.as_deref().unwrap_or_default(),
            method: self.known_method.unwrap_or(&self.unknown_method),
            name: truncate(self.name.as_deref().unwrap_or_default(), MAX_NAME_BYTES),
            asked_for: &self.asked_for,
        };

        let mut trace_id = None;
        if let Some(spans) = self.spans.take() {
            trace_id = Some(spans.trace_id());
            let is_known_method = self.known_method.is_some();
            spans.end(&EndedRequest { labels: &labels, is_known_method, status, failure });
        }

        tracing::debug!(
            user = split_account_id(labels.user).0,
            server = labels.server,
            method = labels.method,
            name = labels.asked_for,
            status = status.name(),
            micros = duration.as_micros() as u64,
            error,
            "request"
        );

        if let Some(log) = &self.sinks.request_log {
            log.push_request(&labels, |time| RequestOutcome {
                time,
                duration_micros: duration.as_micros() as u64,
                status,
                error: error.unwrap_or_default(),
                trace_id: trace_id.as_ref().map_or(&[], |bytes| bytes),
                arguments: &self.arguments,
            });
        }

        // Last, so that the names can be moved rather than cloned.
        let series = SeriesKey {
            server: self.server.take(),
            method: self.known_method,
            name: self.name.take(),
        };
        self.sinks.metrics.count_request(series, status, duration);
    }
}

impl Drop for CallRecorder {
    fn drop(&mut self) {
        if !self.is_recorded {
            self.record(RequestStatus::Cancelled, None);
        }
    }
}
