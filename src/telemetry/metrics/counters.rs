//! The numbers that requests and reloads add to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::store::log::RequestStatus;

/// The upper bound of each bucket of durations, in seconds. The last one stands for infinity.
pub const BUCKET_BOUNDS: [f64; 15] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 60., 300., f64::MAX];
/// Beyond this many series, a new name is counted under its server and method alone.
const MAX_SERIES: usize = 2000;
/// But a server has this many whatever the others have taken.
const MIN_SERIES_PER_SERVER: usize = 20;
/// A longer name, which a server chooses, is counted without it too.
const MAX_NAME_BYTES: usize = 512;

/// The labels of a series. It holds nothing that a caller can invent, so callers cannot add series.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SeriesKey {
    pub server: Option<Arc<str>>,
    /// `None` for a method that Remora does not know.
    pub method: Option<&'static str>,
    pub name: Option<Arc<str>>,
}

/// The requests that had one [`SeriesKey`].
#[derive(Clone, Default)]
pub struct Series {
    /// Indexed by `status as usize`.
    status_counts: [u64; RequestStatus::ALL.len()],
    pub durations: Durations,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Durations {
    /// Indexed like [`BUCKET_BOUNDS`]. Each request is in one bucket only.
    pub bucket_counts: [u64; BUCKET_BOUNDS.len()],
    pub total_seconds: f64,
}

impl Series {
    fn count(&mut self, status: RequestStatus, latency: Option<Duration>) {
        self.status_counts[status as usize] += 1;
        let Some(seconds) = latency.map(|latency| latency.as_secs_f64()) else { return };
        let bucket = BUCKET_BOUNDS.partition_point(|bound| *bound < seconds);
        self.durations.bucket_counts[bucket] += 1;
        self.durations.total_seconds += seconds;
    }

    pub fn add(&mut self, other: &Self) {
        add_counts(&mut self.status_counts, &other.status_counts);
        add_counts(&mut self.durations.bucket_counts, &other.durations.bucket_counts);
        self.durations.total_seconds += other.durations.total_seconds;
    }

    pub fn counts_by_status(&self) -> impl Iterator<Item = (RequestStatus, u64)> {
        RequestStatus::ALL.into_iter().zip(self.status_counts)
    }

    pub fn error_count(&self) -> u64 {
        let errors = self.counts_by_status().filter(|(status, _)| status.is_error());
        errors.map(|(_, count)| count).sum()
    }
}

fn add_counts(sums: &mut [u64], counts: &[u64]) {
    for (sum, count) in sums.iter_mut().zip(counts) {
        *sum += count;
    }
}

#[derive(Default)]
struct AllSeries {
    by_key: HashMap<SeriesKey, Series>,
    count_by_server: HashMap<Option<Arc<str>>, usize>,
}

impl AllSeries {
    /// The series for a key that has none yet, which may be the one without its name.
    fn add(&mut self, mut key: SeriesKey) -> &mut Series {
        let of_server = self.count_by_server.entry(key.server.clone()).or_default();
        let has_room = self.by_key.len() < MAX_SERIES || *of_server < MIN_SERIES_PER_SERVER;
        if has_room && key.name.as_ref().is_some_and(|name| name.len() <= MAX_NAME_BYTES) {
            *of_server += 1;
        } else {
            key.name = None;
        }
        self.by_key.entry(key).or_default()
    }
}

/// What can happen to an approval.
#[derive(Clone, Copy)]
pub enum ApprovalEvent {
    Asked,
    Approved,
    Refused,
    /// With no decision.
    Expired,
    Notified,
    NotificationFailed,
    /// Its user has caused too many.
    NotificationSkipped,
}

#[derive(Default)]
pub struct Metrics {
    series: Mutex<AllSeries>,
    successful_reloads: AtomicU64,
    failed_reloads: AtomicU64,
    approval_events: [AtomicU64; ApprovalEvent::NotificationSkipped as usize + 1],
}

impl Metrics {
    /// A stream has no `latency`.
    pub fn count_request(&self, key: SeriesKey, status: RequestStatus, latency: Option<Duration>) {
        let mut all = self.series.lock();
        let series = match all.by_key.get_mut(&key) {
            Some(series) => series,
            None => all.add(key),
        };
        series.count(status, latency);
    }

    pub fn count_reload(&self, succeeded: bool) {
        let counter = if succeeded { &self.successful_reloads } else { &self.failed_reloads };
        counter.fetch_add(1, Relaxed);
    }

    pub fn count_approval(&self, event: ApprovalEvent) {
        self.approval_events[event as usize].fetch_add(1, Relaxed);
    }

    pub fn approval_events(&self, event: ApprovalEvent) -> u64 {
        self.approval_events[event as usize].load(Relaxed)
    }

    pub fn sorted_series(&self) -> BTreeMap<SeriesKey, Series> {
        // Copied first, so that no request waits for the sorting.
        let series = self.series.lock().by_key.clone();
        series.into_iter().collect()
    }

    pub fn successful_reloads(&self) -> u64 {
        self.successful_reloads.load(Relaxed)
    }

    pub fn failed_reloads(&self) -> u64 {
        self.failed_reloads.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_servers_names_are_bounded_and_leave_the_next_its_own() {
        let metrics = Metrics::default();
        let key = |server: &str, name: Option<&str>| SeriesKey {
            server: Some(server.into()),
            method: None,
            name: name.map(Arc::from),
        };
        let count = |key| metrics.count_request(key, RequestStatus::Ok, None);
        count(key("long", Some(&"x".repeat(MAX_NAME_BYTES + 1))));
        for number in 0..2 * MAX_SERIES {
            count(key("many", Some(&number.to_string())));
        }
        count(key("late", Some("tool")));
        let series = metrics.sorted_series();
        assert_eq!(series.len(), MAX_SERIES + 2);
        assert!(series.contains_key(&key("long", None)));
        assert!(series.contains_key(&key("late", Some("tool"))));
    }
}
