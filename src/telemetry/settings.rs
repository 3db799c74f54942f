//! What the `log` and `telemetry` sections of the config ask for.

use std::time::Duration;

use super::clock::to_millis;
use crate::store::log::LogLimits;

/// Not `Debug`: the endpoint may hold a secret.
#[derive(Clone)]
pub struct TelemetrySettings {
    /// The most detailed level that the daemon's own log shows.
    pub level: tracing::Level,
    /// Whether the daemon's own log is JSON rather than text.
    pub is_json: bool,
    /// How long the request log keeps its records.
    pub retention: Duration,
    /// The size of the request log's file, in bytes.
    pub max_size: u64,
    /// Whether the request log keeps each call's arguments.
    pub logs_arguments: bool,
    /// `limits.memory`, beside which what waits for the request log is to be small.
    pub memory: usize,
    /// Where spans go. Without it, the `OTEL_*` variables decide.
    pub otlp_endpoint: Option<String>,
    /// The share of new traces that is sampled. Without it, the `OTEL_*` variables decide.
    pub sample_ratio: Option<f64>,
}

impl TelemetrySettings {
    pub(super) fn log_limits(&self) -> LogLimits {
        LogLimits { retention: to_millis(self.retention), max_size: self.max_size }
    }
}
