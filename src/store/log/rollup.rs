//! Adds requests up by minute, hour and day, so that no statistic has to read the requests.

use anyhow::Result;
use foldhash::HashMap;

use super::blocks::{RequestBlock, StoredRequest};
use super::groups::{GroupedHistograms, StatsView};
use super::histogram::SparseHistogram;
use super::partitions::{PartitionWriter, ValueKey};
use super::units::{DAY, HOUR, MINUTE, in_same_minute};
use crate::protocol::Method;

/// One length of period by which requests are added up, and the partition that holds the sums.
pub struct Resolution {
    pub partition: &'static str,
    pub period: u64,
    /// The longest window whose timeline has steps of this period.
    pub max_window: u64,
}

pub const DAYS: Resolution = Resolution { partition: "days", period: DAY, max_window: u64::MAX };
/// Finest first. Every request is counted in all of them.
pub const RESOLUTIONS: [Resolution; 3] = [
    Resolution { partition: "minutes", period: MINUTE, max_window: 3 * HOUR },
    Resolution { partition: "hours", period: HOUR, max_window: 7 * DAY },
    DAYS,
];

/// The age beyond which no query reads a partition's values. Records and days have no such age.
pub fn max_useful_age(partition: &str) -> u64 {
    match RESOLUTIONS.iter().find(|resolution| resolution.partition == partition) {
        // A window's start is rounded down, by up to one period.
        Some(resolution) => resolution.max_window.saturating_add(resolution.period),
        None => u64::MAX,
    }
}

/// The statistics of the latest minute that had requests, in memory until they are rolled up.
#[derive(Default)]
pub struct PendingMinute {
    newest_time: u64,
    /// By the view's subkey.
    views: HashMap<Box<str>, GroupedHistograms<SparseHistogram>>,
}

impl PendingMinute {
    pub fn newest_time(&self) -> u64 {
        self.newest_time
    }

    pub fn view(&self, subkey: &str) -> Option<&GroupedHistograms<SparseHistogram>> {
        self.views.get(subkey)
    }

    /// Whether requests of this time can be added. If not, this minute must be rolled up first.
    pub fn accepts(&self, time: u64) -> bool {
        self.views.is_empty() || in_same_minute(self.newest_time, time)
    }

    /// Counts a block's requests in every view.
    pub fn add_block(&mut self, newest_time: u64, block: &RequestBlock) {
        self.newest_time = self.newest_time.max(newest_time);
        // Requests with the same labels are in the same groups, which are then looked up once.
        let mut requests: Vec<_> = block.requests.iter().collect();
        let groups_of = |request: &StoredRequest| {
            let labels = &block.labels[request.labels_index];
            (request.labels_index, labels.is_concealed(request.outcome.status))
        };
        requests.sort_unstable_by_key(|request| groups_of(request));
        // Reused, so that a lookup allocates nothing.
        let mut subkey = String::new();
        let mut group_key = String::new();

        for same_labels in requests.chunk_by(|a, b| groups_of(a) == groups_of(b)) {
            let (labels_index, is_concealed) = groups_of(same_labels[0]);
            let labels = &block.labels[labels_index];
            if labels.is_stream() {
                continue;
            }
            let of_user = if is_concealed {
                StatsView::ConcealedOfUser(labels.user)
            } else {
                StatsView::NamesOfUser(labels.user)
            };
            // A list or a ping would blur what a server's tools weigh.
            let is_tool_call = labels.method == Method::CallTool.as_str();
            for view in [StatsView::Servers, StatsView::Names, StatsView::Users, of_user] {
                view.write_subkey(&mut subkey);
                view.write_group_key(labels, &mut group_key);
                let groups = match self.views.get_mut(subkey.as_str()) {
                    Some(groups) => groups,
                    None => {
                        let empty = GroupedHistograms::limited_for(&subkey);
                        self.views.entry(subkey.as_str().into()).or_insert(empty)
                    }
                };
                groups.update(&group_key, |histogram| {
                    for request in same_labels {
                        let outcome = &request.outcome;
                        histogram.record(outcome.duration_micros, outcome.status.is_error());
                        if is_tool_call && let Some(size) = outcome.result_weight {
                            histogram.record_result(size);
                        }
                    }
                });
            }
        }
    }

    /// Adds every view to what is stored for this minute, its hour and its day.
    pub fn roll_up(self, partitions: &mut PartitionWriter) -> Result<()> {
        for (subkey, pending) in &self.views {
            for resolution in &RESOLUTIONS {
                let position = self.newest_time / resolution.period;
                let key = ValueKey { partition: resolution.partition, position, subkey };
                let mut groups = GroupedHistograms::limited_for(subkey);
                if let Some(stored) = partitions.get(key)? {
                    groups.add_encoded(&[stored])?;
                }
                groups.add_sparse(pending);
                partitions.put(key, self.newest_time, &groups.encode())?;
            }
        }
        Ok(())
    }
}
