//! Requests divided into groups, by server, name or user, with a histogram for each group.

use anyhow::Result;
use foldhash::HashMap;

use super::codec::{ValueReader, put_bytes};
use super::histogram::{Histogram, SparseHistogram};
use super::record::RequestLabels;

const USER_SUBKEY_PREFIX: &str = "user/";
const CONCEALED_SUBKEY_PREFIX: &str = "concealed/";
/// How many groups a view keeps for one period, before new names go under their server.
const MAX_GROUPS: usize = 20_000;
/// The same for the views of which every user has their own.
const MAX_GROUPS_OF_USER: usize = 100;

/// One way to divide the requests into groups. Each view is stored separately.
#[derive(Clone, Copy)]
pub enum StatsView<'a> {
    Servers,
    /// By server and by the name of the tool, prompt or resource.
    Names,
    Users,
    /// Like `Names`, for one user's requests but those below.
    NamesOfUser(&'a str),
    /// The same for their requests for which [`RequestLabels::is_concealed`] holds.
    ConcealedOfUser(&'a str),
}

impl StatsView<'_> {
    /// The subkey under which this view is stored.
    pub(super) fn subkey(self) -> String {
        let mut subkey = String::new();
        self.write_subkey(&mut subkey);
        subkey
    }

    /// Replaces the contents of `buffer` with [`Self::subkey`].
    pub(super) fn write_subkey(self, buffer: &mut String) {
        buffer.clear();
        match self {
            Self::Servers => buffer.push_str("servers"),
            Self::Names => buffer.push_str("names"),
            Self::Users => buffer.push_str("users"),
            Self::NamesOfUser(user) => buffer.extend([USER_SUBKEY_PREFIX, user]),
            Self::ConcealedOfUser(user) => buffer.extend([CONCEALED_SUBKEY_PREFIX, user]),
        }
    }

    /// Replaces the contents of `buffer` with the key of the group that these requests count in.
    pub(super) fn write_group_key(self, labels: &RequestLabels, buffer: &mut String) {
        buffer.clear();
        match self {
            Self::Servers => buffer.extend([labels.server, "/"]),
            Self::Names | Self::NamesOfUser(_) | Self::ConcealedOfUser(_) => {
                buffer.extend([labels.server, "/", labels.name])
            }
            Self::Users => buffer.extend(["/", labels.user]),
        }
    }
}

/// Picks one server's groups, or one of its names, from a view that is by server.
#[derive(Clone, Copy)]
pub struct GroupFilter<'a> {
    pub server: &'a str,
    pub name: Option<&'a str>,
}

impl GroupFilter<'_> {
    fn matches(self, group_key: &str) -> bool {
        let (server, name) = group_key.split_once('/').unwrap_or_default();
        server == self.server && self.name.is_none_or(|wanted| wanted == name)
    }

    /// Adds the matching groups of a value that [`GroupedHistograms::encode`] wrote to `sum`.
    pub(super) fn add_encoded(self, bytes: &[u8], sum: &mut Histogram) -> Result<()> {
        let mut reader = ValueReader::new(bytes);
        // A histogram has no stored length, so it is skipped by reading it.
        let mut skipped = Histogram::default();
        skipped.add_encoded(&mut reader)?;
        while !reader.is_empty() {
            let target = if self.matches(reader.text()?) { &mut *sum } else { &mut skipped };
            target.add_encoded(&mut reader)?;
        }
        Ok(())
    }
}

/// The groups of one view. `H` is either kind of histogram.
pub struct GroupedHistograms<H = Histogram> {
    /// By `SERVER/NAME`. Either half may be empty. In [`StatsView::Users`] the name is a user's.
    by_group: HashMap<Box<str>, H>,
    max_groups: usize,
}

pub struct StatsGroup<'a> {
    /// Empty if the view is not by server, or the requests reached none.
    pub server: &'a str,
    /// A tool, prompt, resource or user. Empty for requests that count under their server alone.
    pub name: &'a str,
    pub histogram: &'a Histogram,
}

impl<H: Default> GroupedHistograms<H> {
    pub(super) fn unlimited() -> Self {
        Self { by_group: HashMap::default(), max_groups: usize::MAX }
    }

    /// With the limit on groups that applies to the view stored under `subkey`.
    pub(super) fn limited_for(subkey: &str) -> Self {
        let is_of_user =
            subkey.starts_with(USER_SUBKEY_PREFIX) || subkey.starts_with(CONCEALED_SUBKEY_PREFIX);
        let max_groups = if is_of_user { MAX_GROUPS_OF_USER } else { MAX_GROUPS };
        Self { by_group: HashMap::default(), max_groups }
    }

    /// Changes a group's histogram, and creates it if need be. Once there are too many groups, a
    /// new name is counted under its server alone.
    pub(super) fn update<R>(&mut self, group_key: &str, change: impl FnOnce(&mut H) -> R) -> R {
        // Not `entry`, which would allocate a key for a group that exists.
        if let Some(histogram) = self.by_group.get_mut(group_key) {
            return change(histogram);
        }
        if self.by_group.len() >= self.max_groups
            && let Some((server, name)) = group_key.split_once('/')
            && !name.is_empty()
        {
            let server_and_slash = &group_key[..=server.len()];
            return self.update(server_and_slash, change);
        }
        change(self.by_group.entry(group_key.into()).or_default())
    }

    pub(super) fn histograms(&self, filter: Option<GroupFilter>) -> impl Iterator<Item = &H> {
        let is_wanted = move |group_key: &str| filter.is_none_or(|it| it.matches(group_key));
        self.by_group.iter().filter(move |(key, _)| is_wanted(key)).map(|(_, histogram)| histogram)
    }

    pub(super) fn retain(&mut self, filter: GroupFilter) {
        self.by_group.retain(|group_key, _| filter.matches(group_key));
    }
}

impl GroupedHistograms {
    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = StatsGroup<'_>> {
        self.by_group.iter().map(|(group_key, histogram)| {
            let (server, name) = group_key.split_once('/').unwrap_or_default();
            StatsGroup { server, name, histogram }
        })
    }

    /// Adds the groups of `other`, or with `as_unrouted` counts them as having reached no server.
    pub(super) fn add(&mut self, other: &Self, as_unrouted: bool) {
        for (group_key, added) in &other.by_group {
            let group_key = if as_unrouted { "/" } else { group_key };
            self.update(group_key, |histogram| histogram.add(added));
        }
    }

    pub(super) fn add_sparse(&mut self, other: &GroupedHistograms<SparseHistogram>) {
        for (group_key, sparse) in &other.by_group {
            self.update(group_key, |histogram| histogram.add_sparse(sparse));
        }
    }

    /// The sum of all groups, and then each group's key and histogram. The sum comes first because
    /// a timeline reads nothing else.
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut sum = Histogram::default();
        for histogram in self.histograms(None) {
            sum.add(histogram);
        }
        let mut out = Vec::new();
        sum.encode(&mut out);
        // The order only makes `add_encoded` faster.
        let mut sorted: Vec<_> = self.by_group.iter().collect();
        sorted.sort_unstable_by_key(|(group_key, _)| *group_key);
        for (group_key, histogram) in sorted {
            put_bytes(&mut out, group_key.as_bytes());
            histogram.encode(&mut out);
        }
        out
    }

    /// Adds the values that [`Self::encode`] wrote for several periods.
    ///
    /// It takes one group from each period in turn. The periods mostly have the same groups in the
    /// same order, so a group's histogram is still in the CPU's cache when it is needed again.
    pub(super) fn add_encoded(&mut self, periods: &[Vec<u8>]) -> Result<()> {
        let mut readers: Vec<_> = periods.iter().map(|bytes| ValueReader::new(bytes)).collect();
        for reader in &mut readers {
            // Skips the sum.
            Histogram::default().add_encoded(reader)?;
        }
        while readers.iter().any(|reader| !reader.is_empty()) {
            for reader in &mut readers {
                if !reader.is_empty() {
                    let group_key = reader.text()?;
                    self.update(group_key, |histogram| histogram.add_encoded(reader))?;
                }
            }
        }
        Ok(())
    }
}
