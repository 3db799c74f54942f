//! Follows one request from its arrival, and at its end writes it to the logs, metrics and traces.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::arguments::mask_arguments;
use super::metrics::SeriesKey;
use super::request::{CAUSE_SEPARATOR, RequestArrival, RequestFailure};
use super::sinks::Sinks;
use super::text::truncate;
use super::trace_context::OutgoingTraceContext;
use super::traces::{EndedRequest, RequestSpans};
use crate::protocol::{Json, Object};
use crate::store::log::{RequestLabels, RequestOutcome, RequestStatus, ResultWeight};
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
    arguments: Option<Json>,
    /// The caller's values that are not in `arguments`: those of a completion, and answers.
    other_values: Vec<Json>,
    /// The bytes of the result as its server gave it, and as it is sent.
    given_size: Option<usize>,
    sent_size: Option<usize>,
    decided_by: Box<str>,
    cause: Option<Box<str>>,
    /// Boxed, so that the recorder of a request without a trace stays small.
    spans: Option<Box<RequestSpans>>,
    withholds_trace_context: bool,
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
            arguments: None,
            other_values: Vec::new(),
            given_size: None,
            sent_size: None,
            decided_by: Box::default(),
            cause: None,
            withholds_trace_context: false,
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

    /// Keeps the values in a request's `params`, to log them or to mask them in its error. They
    /// share the request's bytes.
    pub fn set_arguments(&mut self, params: &Object) {
        self.other_values.clear();
        for (key, value) in params.iter() {
            match key {
                "arguments" => self.arguments = Some(value.clone()),
                "argument" | "context" | "inputResponses" => self.other_values.push(value.clone()),
                _ => {}
            }
        }
    }

    /// The bytes of a result before anything is picked from it or cut off. The first size holds,
    /// since a backend's `select` comes before the stages see the result.
    pub fn set_given_size(&mut self, bytes: usize) {
        self.given_size.get_or_insert(bytes);
    }

    pub fn set_sent_result(&mut self, result: &Object) {
        self.sent_size = Some(result.size_hint());
    }

    /// Sets who approved or refused a call that was held.
    pub fn set_decided_by(&mut self, names: &str) {
        self.decided_by = truncate(names, MAX_NAME_BYTES).into();
    }

    /// Sets what the caller is not told of a refusal. It follows "because", and holds none of
    /// their values.
    pub fn set_cause(&mut self, cause: &str) {
        self.cause = Some(truncate(cause, MAX_ERROR_BYTES).into());
    }

    /// The trace context to send upstream. Starts the client span, which ends with the request.
    pub fn outgoing_trace_context(&mut self) -> Option<OutgoingTraceContext> {
        let spans = self.spans.as_mut()?;
        // This starts the client span, which is wanted either way.
        let context = spans.outgoing_context(&self.sinks.traces);
        (!self.withholds_trace_context).then_some(context)
    }

    pub fn withhold_trace_context(&mut self) {
        self.withholds_trace_context = true;
    }

    /// For what began before its recorder was made.
    pub fn set_age(&mut self, age: Duration) {
        self.started = Instant::now().checked_sub(age).unwrap_or(self.started);
    }

    /// For a step of a request that has a recorder of its own.
    pub fn leave_unrecorded(&mut self) {
        self.is_recorded = true;
    }

    pub fn finish(mut self, status: RequestStatus, failure: Option<RequestFailure<'_>>) {
        self.record(status, failure);
    }

    /// The start of an error without the caller's values. `None` if it can hold none of them.
    fn mask_values(&self, error: &str, status: RequestStatus) -> Option<String> {
        let has_values = self.arguments.is_some() || !self.other_values.is_empty();
        // A refusal is in Remora's own fixed words, and must stay cheap.
        if !has_values || status != RequestStatus::Error {
            return None;
        }
        let values = self.arguments.iter().chain(&self.other_values).map(Json::as_bytes);
        Some(mask_arguments(error, MAX_ERROR_BYTES, values))
    }

    fn record(&mut self, status: RequestStatus, failure: Option<RequestFailure>) {
        self.is_recorded = true;
        let duration = self.started.elapsed();
        let unmasked_error = failure.map(|failure| truncate(failure.message, MAX_ERROR_BYTES));
        let masked_error = failure.and_then(|failure| self.mask_values(failure.message, status));
        let error = masked_error.as_deref().or(unmasked_error);
        // Added after masking, which could otherwise break the separator.
        let [error, unmasked_error] = [error, unmasked_error].map(|error| match &self.cause {
            Some(cause) => error.map(|error| Cow::from(format!("{error}{CAUSE_SEPARATOR}{cause}"))),
            None => error.map(Cow::from),
        });
        let (error, unmasked_error) = (error.as_deref(), unmasked_error.as_deref());
        let failure =
            failure.zip(error).map(|(failure, message)| RequestFailure { message, ..failure });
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
            // Spans and the daemon's log never hold arguments. The request log does if it is told to.
            let (error, arguments) = if self.sinks.logs_arguments.load(Relaxed) {
                (unmasked_error, self.arguments.as_ref().map_or(&[][..], Json::as_bytes))
            } else {
                (error, &[][..])
            };
            log.push_request(&labels, |time| RequestOutcome {
                time,
                duration_micros: duration.as_micros() as u64,
                status,
                error: error.unwrap_or_default(),
                trace_id: trace_id.as_ref().map_or(&[], |bytes| bytes),
                arguments: &arguments[..arguments.len().min(MAX_ARGUMENTS_BYTES)],
                result_weight: self.sent_size.map(|sent| ResultWeight {
                    given: self.given_size.unwrap_or(sent) as u64,
                    sent: sent as u64,
                }),
                decided_by: &self.decided_by,
            });
        }

        let latency = (!labels.is_stream()).then_some(duration);
        // Last, so that the names can be moved rather than cloned.
        let series = SeriesKey {
            server: self.server.take(),
            method: self.known_method,
            name: self.name.take(),
        };
        self.sinks.metrics.count_request(series, status, latency);
    }
}

impl Drop for CallRecorder {
    fn drop(&mut self) {
        if !self.is_recorded {
            self.record(RequestStatus::Cancelled, None);
        }
    }
}
