//! Reads the statistics of a window of time from the rolled-up periods and the pending minute.

use std::collections::BTreeMap;

use anyhow::Result;

use super::codec::ValueReader;
use super::groups::{GroupFilter, GroupedHistograms, StatsView};
use super::histogram::Histogram;
use super::partitions::PartitionReader;
use super::rollup::{DAYS, PendingMinute, RESOLUTIONS, Resolution};
use super::units::{DAY, round_down};

/// How many periods a query holds in memory, to merge them in one pass.
const PERIODS_PER_MERGE: usize = 8;
/// How far back a timeline by day may start even though the log is younger.
const MAX_EMPTY_HISTORY: u64 = 30 * DAY;

/// What happened in a window that ends now.
pub struct StatsSummary {
    /// The start that was asked for, rounded down to a whole step.
    pub since: u64,
    /// The length of each step of the timeline.
    pub step: u64,
    pub groups: GroupedHistograms,
    /// The requests of each step, by its start. Steps without requests are there too.
    pub timeline: BTreeMap<u64, Histogram>,
}

impl StatsSummary {
    /// Adds the requests of another summary of the same window. With `as_unrouted`, they count as
    /// having reached no server.
    pub fn add(&mut self, other: &Self, as_unrouted: bool) {
        self.groups.add(&other.groups, as_unrouted);
        for (start, histogram) in &other.timeline {
            self.timeline.entry(*start).or_default().add(histogram);
        }
    }
}

/// Summarizes the last `window` milliseconds before `now`.
pub fn summarize(
    partitions: &PartitionReader,
    pending: &PendingMinute,
    view: StatsView,
    filter: Option<GroupFilter>,
    window: u64,
    now: u64,
) -> Result<StatsSummary> {
    let resolution =
        RESOLUTIONS.iter().find(|resolution| window <= resolution.max_window).unwrap_or(&DAYS);
    let step = resolution.period;
    let mut since = round_down(now.saturating_sub(window), step);
    if step == DAY {
        since = since.max(earliest_start(partitions, now)?);
    }

    let groups_subkey = view.subkey();
    let timeline_subkey = match view {
        StatsView::NamesOfUser(_) | StatsView::ConcealedOfUser(_) => view.subkey(),
        _ if filter.is_some_and(|filter| filter.name.is_some()) => view.subkey(),
        // Every view of all requests has the same sum, and the one by server is the smallest.
        _ => StatsView::Servers.subkey(),
    };
    let mut groups = read_groups(partitions, &groups_subkey, since, now)?;
    let mut timeline = read_timeline(partitions, &timeline_subkey, filter, resolution, since, now)?;

    // The pending minute counts only if it lies in the window, where the timeline has its step.
    if let Some(pending_groups) = pending.view(&groups_subkey)
        && let Some(step_sum) = timeline.get_mut(&round_down(pending.newest_time(), step))
    {
        groups.add_sparse(pending_groups);
        for histogram in pending.view(&timeline_subkey).unwrap_or(pending_groups).histograms(filter)
        {
            step_sum.add_sparse(histogram);
        }
    }
    if let Some(filter) = filter {
        groups.retain(filter);
    }
    Ok(StatsSummary { since, step, groups, timeline })
}

/// The day before which no window starts, so that a huge one has no step for every day since 1970.
fn earliest_start(partitions: &PartitionReader, now: u64) -> Result<u64> {
    let first_stored = partitions.oldest_position(DAYS.partition)?.map_or(now, |day| day * DAY);
    Ok(round_down(first_stored.min(now.saturating_sub(MAX_EMPTY_HISTORY)), DAY))
}

/// Adds up a view from as few periods as cover the window: minutes up to the first whole hour,
/// hours up to the first whole day, and days from there on.
fn read_groups(
    partitions: &PartitionReader,
    subkey: &str,
    since: u64,
    now: u64,
) -> Result<GroupedHistograms> {
    let mut groups = GroupedHistograms::unlimited();
    let mut unmerged = Vec::new();
    let mut from = since;
    for (index, resolution) in RESOLUTIONS.iter().enumerate() {
        let until = match RESOLUTIONS.get(index + 1) {
            Some(coarser) => from.next_multiple_of(coarser.period),
            None => u64::MAX,
        };
        if from < until && from <= now {
            let last = (until - 1).min(now);
            let periods = from / resolution.period..=last / resolution.period;
            partitions.visit_subkey(resolution.partition, periods, subkey, |period| {
                if unmerged.len() == PERIODS_PER_MERGE {
                    groups.add_encoded(&unmerged)?;
                    unmerged.clear();
                }
                unmerged.push(period.bytes.to_vec());
                Ok(())
            })?;
        }
        from = until;
    }
    groups.add_encoded(&unmerged)?;
    Ok(groups)
}

fn read_timeline(
    partitions: &PartitionReader,
    subkey: &str,
    filter: Option<GroupFilter>,
    resolution: &Resolution,
    since: u64,
    now: u64,
) -> Result<BTreeMap<u64, Histogram>> {
    let step = resolution.period;
    let periods = since / step..=now / step;
    let mut timeline: BTreeMap<_, _> =
        periods.clone().map(|period| (period * step, Histogram::default())).collect();
    partitions.visit_subkey(resolution.partition, periods, subkey, |period| {
        let step_sum = timeline.entry(period.position * step).or_default();
        match filter {
            Some(filter) => filter.add_encoded(period.bytes, step_sum),
            // The first histogram in a stored view is the sum of its groups.
            None => step_sum.add_encoded(&mut ValueReader::new(period.bytes)),
        }
    })?;
    Ok(timeline)
}
