//! The places that telemetry is written to.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::daemon_log::DaemonLog;
use super::metrics::Metrics;
use super::request_log::LogQueue;
use super::traces::Traces;

/// There is one for the process. It is shared as a whole, so that a request clones only one `Arc`.
pub struct Sinks {
    pub daemon_log: DaemonLog,
    pub traces: Traces,
    pub metrics: Metrics,
    /// Only a daemon has one.
    pub request_log: Option<Arc<LogQueue>>,
    /// Whether `log.arguments` is set, and there is a request log to put them in.
    pub logs_arguments: AtomicBool,
}
