//! The handle through which the rest of the crate sets up telemetry, adds to it and queries it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jiff::Timestamp;
use serde_json::Value;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;

use super::clock::to_timestamp;
use super::daemon_log::{DaemonLog, is_from_this_crate};
use super::metrics::{self, Metrics, ServerGauge};
use super::recorder::CallRecorder;
use super::request::RequestArrival;
use super::request_log::{self, LogQueue, LogStatus, QueryError};
use super::settings::TelemetrySettings;
use super::sinks::Sinks;
use super::traces::{Traces, warn_of_unsupported_variables};
use crate::outbound::Outbound;
use crate::state::SharedStatus;
use crate::store::StateFolder;

/// Cheap to clone.
#[derive(Clone)]
pub struct Telemetry {
    sinks: Arc<Sinks>,
}

impl Telemetry {
    /// Installs the process's `tracing` subscriber. Without a state folder there is no request log.
    ///
    /// Must be called inside the tokio runtime, on which spans are sent through `outbound`.
    pub fn start(
        settings: &TelemetrySettings,
        state: Option<&StateFolder>,
        outbound: Outbound,
    ) -> Self {
        let daemon_log = DaemonLog::new(settings);
        let traces = Traces::new(outbound);
        install_subscriber(daemon_log.clone(), traces.clone());
        warn_of_unsupported_variables();
        let request_log =
            state.map(|state| request_log::start_writer(state.clone(), settings.log_limits()));
        let sinks = Sinks {
            daemon_log,
            traces,
            metrics: Metrics::default(),
            request_log,
            logs_arguments: AtomicBool::new(false),
        };
        let telemetry = Self { sinks: Arc::new(sinks) };
        telemetry.reconfigure(settings);
        telemetry
    }

    /// Logs only errors, and has no request log.
    #[cfg(test)]
    pub fn for_tests(state: &StateFolder) -> Self {
        let settings = TelemetrySettings {
            level: tracing::Level::ERROR,
            is_json: false,
            retention: std::time::Duration::ZERO,
            max_size: 0,
            logs_arguments: false,
            memory: 0,
            otlp_endpoint: None,
            sample_ratio: None,
        };
        Self::start(&settings, None, Outbound::new(state))
    }

    /// Applies new settings while the gateway runs. Never blocks.
    pub fn reconfigure(&self, settings: &TelemetrySettings) {
        self.sinks.daemon_log.configure(settings);
        self.sinks.traces.configure(settings);
        // `tracing` caches the filter's answer for each call site, and it may have changed.
        tracing::callsite::rebuild_interest_cache();
        if let Some(log) = &self.sinks.request_log {
            self.sinks.logs_arguments.store(settings.logs_arguments, Relaxed);
            log.set_limits(settings.log_limits(), settings.memory);
        }
    }

    /// Saves the request log and sends the last spans. Blocks for a bounded time, and needs the
    /// runtime to keep running meanwhile: call it through `spawn_blocking`.
    pub fn shutdown(&self) {
        if let Some(log) = &self.sinks.request_log {
            log.close();
        }
        self.sinks.traces.shutdown();
    }

    /// Starts to record a request that has just arrived.
    pub fn start_recording(&self, request: RequestArrival<'_>) -> CallRecorder {
        CallRecorder::new(self.sinks.clone(), request)
    }

    /// Keeps a line of a server's stderr, in which secrets must already be masked.
    pub fn record_stderr(&self, server: &Arc<str>, line: &str) {
        if let Some(log) = &self.sinks.request_log {
            log.push_line(server, line);
        }
    }

    /// Counts a load of the config files.
    pub fn count_reload(&self, succeeded: bool) {
        self.sinks.metrics.count_reload(succeeded);
    }

    pub fn count_approval(&self, event: metrics::ApprovalEvent) {
        self.sinks.metrics.count_approval(event);
    }

    /// Answers `/metrics`. `generation` is the number of the routing table in use.
    pub fn render_metrics(
        &self,
        servers: &[ServerGauge<'_>],
        generation: u64,
        pending_approvals: usize,
        shared_state: Option<&SharedStatus>,
    ) -> String {
        metrics::render(
            &self.sinks.metrics,
            servers,
            generation,
            pending_approvals,
            &self.log_status(),
            shared_state,
        )
    }

    pub fn log_status(&self) -> LogStatus {
        self.sinks.request_log.as_deref().map(LogQueue::status).unwrap_or_default()
    }

    /// Answers `/api/logs`, given its query string. `only_account` restricts a caller who is no
    /// admin to the requests of that id. Like every query of the log, it blocks for a bounded time.
    pub fn query_requests(
        &self,
        query: &str,
        only_account: Option<&str>,
    ) -> Result<Value, QueryError> {
        request_log::query_requests(self.request_log()?, query, only_account)
    }

    /// Answers `/api/stats`, with the same arguments as for `/api/logs`. `account_ids` gives the
    /// id of each account that has had a name.
    pub fn query_stats(
        &self,
        query: &str,
        only_account: Option<&str>,
        account_ids: impl Fn(&str) -> Vec<String>,
    ) -> Result<Value, QueryError> {
        request_log::query_stats(self.request_log()?, query, only_account, account_ids)
    }

    /// Answers `/api/servers/{name}/stderr`.
    pub fn query_stderr(&self, server: &str, query: &str) -> Result<Value, QueryError> {
        request_log::query_stderr(self.request_log()?, server, query)
    }

    /// Never waits for the disk.
    pub fn key_last_used(&self, account_id: &str, key: &str) -> Option<Timestamp> {
        let log = self.sinks.request_log.as_ref()?;
        log.key_uses.last_used(account_id, key).map(to_timestamp)
    }

    fn request_log(&self) -> Result<&LogQueue, QueryError> {
        let absent = || QueryError::Unavailable("this process keeps no request log".into());
        self.sinks.request_log.as_deref().ok_or_else(absent)
    }
}

/// Sends `tracing`'s events to the daemon's log, and this crate's spans to the tracer.
fn install_subscriber(daemon_log: DaemonLog, traces: Traces) {
    let layers = tracing_subscriber::registry().with(daemon_log.clone()).with(traces.layer());
    let filter = filter_fn(move |metadata| {
        if metadata.is_span() {
            is_from_this_crate(metadata) && traces.is_enabled()
        } else {
            daemon_log.shows(metadata)
        }
    });
    if tracing::subscriber::set_global_default(layers.with(filter)).is_err() {
        tracing::debug!("the log was set up already");
    }
}
