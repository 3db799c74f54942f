//! Renders the metrics in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use super::counters::{ApprovalEvent, BUCKET_BOUNDS, Durations, Metrics, Series};
use crate::state::SharedStatus;
use crate::telemetry::request_log::LogStatus;

pub const METRICS_CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

/// One server's condition at the time of a scrape.
pub struct ServerGauge<'a> {
    pub name: &'a str,
    pub state: &'a str,
    pub restarts: u64,
    /// How many tools it offers.
    pub tools: usize,
    /// `None` without `egress`.
    pub egress_refusals: Option<u64>,
}

pub fn render(
    metrics: &Metrics,
    servers: &[ServerGauge],
    generation: u64,
    pending_approvals: usize,
    log: &LogStatus,
    shared_state: Option<&SharedStatus>,
) -> String {
    let mut scrape = Scrape::default();
    scrape.add_requests(metrics);
    scrape.add_servers(servers);
    scrape.add_reloads(metrics, generation);
    scrape.add_approvals(metrics, pending_approvals);
    scrape.add_request_log(log);
    if let Some(status) = shared_state {
        scrape.add_shared_state(status);
    }
    let build = [Sample::number(&[("version", env!("CARGO_PKG_VERSION"))], 1)];
    scrape.add("build_info", Gauge, "The version of Remora", build);

    let mut registry = Registry::with_prefix("remora");
    registry.register_collector(Box::new(scrape));
    let mut text = String::new();
    // Writing to a string cannot fail.
    prometheus_text::encode(&mut text, &registry).ok();
    text
}

/// Every metric at one moment. It owns its labels, because a registry takes no borrowed collector.
#[derive(Debug, Default)]
struct Scrape {
    families: Vec<MetricFamily>,
}

#[derive(Debug)]
struct MetricFamily {
    /// Without the `remora_` prefix and a counter's `_total` suffix, which the encoder adds.
    name: &'static str,
    metric_type: MetricType,
    help: &'static str,
    samples: Vec<Sample>,
}

#[derive(Debug)]
struct Sample {
    labels: Vec<(&'static str, String)>,
    value: SampleValue,
}

#[derive(Debug)]
enum SampleValue {
    /// Of a counter or a gauge.
    Number(u64),
    Durations(Durations),
}

impl Sample {
    fn new(labels: &[(&'static str, &str)], value: SampleValue) -> Self {
        let labels = labels.iter().map(|&(name, text)| (name, text.to_owned())).collect();
        Self { labels, value }
    }

    fn number(labels: &[(&'static str, &str)], number: u64) -> Self {
        Self::new(labels, SampleValue::Number(number))
    }
}

impl Scrape {
    fn add(
        &mut self,
        name: &'static str,
        metric_type: MetricType,
        help: &'static str,
        samples: impl Into<Vec<Sample>>,
    ) {
        self.families.push(MetricFamily { name, metric_type, help, samples: samples.into() });
    }

    fn add_requests(&mut self, metrics: &Metrics) {
        let all_series = metrics.sorted_series();
        let mut requests = Vec::new();
        // Errors and durations are not divided by name.
        let mut by_server_and_method = BTreeMap::<_, Series>::new();
        for (key, series) in &all_series {
            let server = ("server", key.server.as_deref().unwrap_or_default());
            let method = ("method", key.method.unwrap_or("unknown"));
            let name = ("name", key.name.as_deref().unwrap_or_default());
            for (status, count) in series.counts_by_status() {
                if count > 0 {
                    let status = ("status", status.name());
                    requests.push(Sample::number(&[server, method, name, status], count));
                }
            }
            by_server_and_method.entry([server, method]).or_default().add(series);
        }
        let mut errors = Vec::new();
        let mut durations = Vec::new();
        for (labels, series) in &by_server_and_method {
            errors.push(Sample::number(labels, series.error_count()));
            durations.push(Sample::new(labels, SampleValue::Durations(series.durations)));
        }
        self.add("requests", Counter, "MCP requests, by how they ended", requests);
        self.add("request_errors", Counter, "MCP requests that failed or were refused", errors);
        self.add("request_duration_seconds", Histogram, "How long MCP requests took", durations);
    }

    fn add_servers(&mut self, servers: &[ServerGauge]) {
        let mut states = Vec::new();
        let mut restarts = Vec::new();
        let mut tools = Vec::new();
        let mut refused = Vec::new();
        for server in servers {
            let name = ("server", server.name);
            states.push(Sample::number(&[name, ("state", server.state)], 1));
            restarts.push(Sample::number(&[name], server.restarts));
            tools.push(Sample::number(&[name], server.tools as u64));
            refused.extend(server.egress_refusals.map(|count| Sample::number(&[name], count)));
        }
        self.add("server_state", Gauge, "The state that each server is in", states);
        self.add("server_restarts", Counter, "How often each server was restarted", restarts);
        self.add("server_tools", Gauge, "How many tools each server offers", tools);
        self.add("egress_refused", Counter, "Connections that `egress` did not allow", refused);
    }

    fn add_reloads(&mut self, metrics: &Metrics, generation: u64) {
        let reloads = [
            Sample::number(&[("result", "ok")], metrics.successful_reloads()),
            Sample::number(&[("result", "error")], metrics.failed_reloads()),
        ];
        self.add("reloads", Counter, "Loads of the configuration, by result", reloads);
        let generation = [Sample::number(&[], generation)];
        self.add("generation", Gauge, "The number of the routing table in use", generation);
    }

    fn add_approvals(&mut self, metrics: &Metrics, pending: usize) {
        let sample =
            |label, value, event| Sample::number(&[(label, value)], metrics.approval_events(event));
        let events = [
            sample("event", "asked", ApprovalEvent::Asked),
            sample("event", "approved", ApprovalEvent::Approved),
            sample("event", "refused", ApprovalEvent::Refused),
            sample("event", "expired", ApprovalEvent::Expired),
        ];
        self.add("approvals", Counter, "Approvals, by what happened to them", events);
        let pending = [Sample::number(&[], pending as u64)];
        self.add("approvals_pending", Gauge, "Approvals that wait for a decision", pending);
        let notifications = [
            sample("result", "ok", ApprovalEvent::Notified),
            sample("result", "error", ApprovalEvent::NotificationFailed),
            sample("result", "skipped", ApprovalEvent::NotificationSkipped),
        ];
        self.add("approval_notifications", Counter, "Calls of `notify`, by result", notifications);
    }

    fn add_shared_state(&mut self, status: &SharedStatus) {
        let up = [Sample::number(&[], status.error.is_none().into())];
        self.add("shared_state_up", Gauge, "Whether this replica is in step with Valkey", up);
        let failures = [Sample::number(&[], status.failures)];
        let help = "Requests and connections to Valkey that failed";
        self.add("shared_state_failures", Counter, help, failures);
        let lost_at = status.lost_at.unwrap_or_default().as_second().unsigned_abs();
        let help = "When Valkey was last found to have lost data, or 0";
        self.add(
            "shared_state_last_loss_timestamp_seconds",
            Gauge,
            help,
            [Sample::number(&[], lost_at)],
        );
    }

    fn add_request_log(&mut self, log: &LogStatus) {
        let dropped = [
            Sample::number(&[("kind", "request")], log.dropped),
            Sample::number(&[("kind", "arguments")], log.dropped_arguments),
            Sample::number(&[("kind", "stderr")], log.dropped_stderr),
        ];
        self.add("log_dropped", Counter, "Records that the request log lacks", dropped);
        let up = [Sample::number(&[], log.error.is_none().into())];
        self.add("log_up", Gauge, "Whether the request log can be written", up);
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for MetricFamily { name, metric_type, help, samples } in &self.families {
            let mut family = encoder.encode_descriptor(name, help, None, *metric_type)?;
            for Sample { labels, value } in samples {
                let mut metric = family.encode_family(labels)?;
                match value {
                    SampleValue::Number(count) if matches!(metric_type, Counter) => {
                        metric.encode_counter::<NoLabelSet, _, u64>(count, None)?;
                    }
                    SampleValue::Number(level) => metric.encode_gauge(level)?,
                    SampleValue::Durations(Durations { bucket_counts, total_seconds }) => {
                        let count = bucket_counts.iter().sum();
                        let buckets: Vec<_> =
                            BUCKET_BOUNDS.into_iter().zip(*bucket_counts).collect();
                        metric.encode_histogram::<NoLabelSet>(
                            *total_seconds,
                            count,
                            &buckets,
                            None,
                        )?;
                    }
                }
            }
        }
        Ok(())
    }
}
