//! Prometheus metrics. A call adds to plain numbers; the text is made when it is scraped.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use super::{LogStatus, Status};

pub const METRICS_CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

/// In seconds. The last one stands for infinity.
const BOUNDS: [f64; 15] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 60., 300., f64::MAX];
/// Beyond this many series, a new name is counted under its server and method alone.
const MOST_SERIES: usize = 2000;

pub struct ServerGauge<'a> {
    pub name: &'a str,
    pub state: &'a str,
    pub restarts: u64,
    pub tools: usize,
}

/// Holds nothing that a caller can invent.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SeriesKey {
    pub server: Option<Arc<str>>,
    pub method: Option<&'static str>,
    pub name: Option<Arc<str>>,
}

#[derive(Clone, Default)]
struct Series {
    statuses: [u64; Status::ALL.len()],
    buckets: [u64; BOUNDS.len()],
    seconds: f64,
}

impl Series {
    fn count(&mut self, status: Status, seconds: f64) {
        self.statuses[status as usize] += 1;
        self.buckets[BOUNDS.partition_point(|bound| *bound < seconds)] += 1;
        self.seconds += seconds;
    }

    fn add(&mut self, other: &Self) {
        self.statuses.iter_mut().zip(other.statuses).for_each(|(sum, count)| *sum += count);
        self.buckets.iter_mut().zip(other.buckets).for_each(|(sum, count)| *sum += count);
        self.seconds += other.seconds;
    }

    fn by_status(&self) -> impl Iterator<Item = (Status, u64)> {
        Status::ALL.into_iter().zip(self.statuses)
    }
}

#[derive(Default)]
pub struct Metrics {
    series: Mutex<HashMap<SeriesKey, Series>>,
    good_reloads: AtomicU64,
    bad_reloads: AtomicU64,
}

impl Metrics {
    pub fn count(&self, mut key: SeriesKey, status: Status, duration: Duration) {
        let mut series = self.series.lock();
        if series.len() >= MOST_SERIES && !series.contains_key(&key) {
            key.name = None;
        }
        series.entry(key).or_default().count(status, duration.as_secs_f64());
    }

    pub fn reloaded(&self, ok: bool) {
        if ok { &self.good_reloads } else { &self.bad_reloads }.fetch_add(1, Relaxed);
    }

    pub fn render(&self, servers: &[ServerGauge], generation: u64, log: &LogStatus) -> String {
        let mut scrape = Scrape::default();
        let series = self.series.lock().clone();
        scrape.requests(&series.into_iter().collect());
        scrape.servers(servers);

        let reloads = [("ok", &self.good_reloads), ("error", &self.bad_reloads)];
        let reloads = reloads.map(|(result, n)| number(&[("result", result)], n.load(Relaxed)));
        scrape.add("reloads", Counter, "Loads of the configuration, by result", reloads);
        let generation = [number(&[], generation)];
        scrape.add("generation", Gauge, "The number of the routing table in use", generation);
        let dropped = [("request", log.dropped), ("stderr", log.dropped_stderr)];
        let dropped = dropped.map(|(kind, count)| number(&[("kind", kind)], count));
        scrape.add("log_dropped", Counter, "Records that the request log lacks", dropped);
        let up = [number(&[], log.error.is_none().into())];
        scrape.add("log_up", Gauge, "Whether the request log can be written", up);
        let build = [number(&[("version", env!("CARGO_PKG_VERSION"))], 1)];
        scrape.add("build_info", Gauge, "The version of Remora", build);

        let mut registry = Registry::with_prefix("remora");
        registry.register_collector(Box::new(scrape));
        let mut text = String::new();
        // Writing to a string cannot fail.
        prometheus_text::encode(&mut text, &registry).ok();
        text
    }
}

#[derive(Debug)]
struct Sample {
    labels: Vec<(&'static str, String)>,
    value: Reading,
}

#[derive(Debug)]
enum Reading {
    Number(u64),
    Durations { seconds: f64, buckets: [u64; BOUNDS.len()] },
}

fn sample(labels: &[(&'static str, &str)], value: Reading) -> Sample {
    Sample { labels: labels.iter().map(|(name, text)| (*name, (*text).into())).collect(), value }
}

fn number(labels: &[(&'static str, &str)], number: u64) -> Sample {
    sample(labels, Reading::Number(number))
}

/// The name, type, help and samples of every metric at one moment.
#[derive(Debug, Default)]
struct Scrape(Vec<(&'static str, MetricType, &'static str, Vec<Sample>)>);

impl Scrape {
    fn add(
        &mut self,
        name: &'static str,
        kind: MetricType,
        help: &'static str,
        samples: impl IntoIterator<Item = Sample>,
    ) {
        self.0.push((name, kind, help, samples.into_iter().collect()));
    }

    fn requests(&mut self, all: &BTreeMap<SeriesKey, Series>) {
        let mut requests = Vec::new();
        let mut by_method = BTreeMap::<_, Series>::new();
        for (key, series) in all {
            let server = ("server", key.server.as_deref().unwrap_or_default());
            let method = ("method", key.method.unwrap_or("unknown"));
            let name = ("name", key.name.as_deref().unwrap_or_default());
            for (status, count) in series.by_status().filter(|(_, count)| *count > 0) {
                requests.push(number(&[server, method, name, ("status", status.name())], count));
            }
            by_method.entry([server, method]).or_default().add(series);
        }
        self.add("requests", Counter, "MCP requests, by how they ended", requests);
        let errors = by_method.iter().map(|(labels, series)| {
            let failed = series.by_status().filter(|(status, _)| status.is_error());
            number(labels, failed.map(|(_, count)| count).sum())
        });
        self.add("request_errors", Counter, "MCP requests that failed or were refused", errors);
        let durations = by_method.iter().map(|(labels, &Series { seconds, buckets, .. })| {
            sample(labels, Reading::Durations { seconds, buckets })
        });
        self.add("request_duration_seconds", Histogram, "How long MCP requests took", durations);
    }

    fn servers(&mut self, servers: &[ServerGauge]) {
        let each = |value: fn(&ServerGauge) -> u64| {
            servers.iter().map(move |server| number(&[("server", server.name)], value(server)))
        };
        let states =
            servers.iter().map(|it| number(&[("server", it.name), ("state", it.state)], 1));
        self.add("server_state", Gauge, "The state that each server is in", states);
        let restarts = each(|server| server.restarts);
        self.add("server_restarts", Counter, "How often each server was restarted", restarts);
        let tools = each(|server| server.tools as u64);
        self.add("server_tools", Gauge, "How many tools each server offers", tools);
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, kind, help, samples) in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for Sample { labels, value } in samples {
                let mut metric = family.encode_family(labels)?;
                match (value, kind) {
                    (Reading::Number(count), Counter) => {
                        metric.encode_counter::<NoLabelSet, _, u64>(count, None)?;
                    }
                    (Reading::Number(level), _) => metric.encode_gauge(level)?,
                    (Reading::Durations { seconds, buckets }, _) => {
                        let count = buckets.iter().sum();
                        let buckets: Vec<_> = BOUNDS.into_iter().zip(*buckets).collect();
                        metric.encode_histogram::<NoLabelSet>(*seconds, count, &buckets, None)?;
                    }
                }
            }
        }
        Ok(())
    }
}
