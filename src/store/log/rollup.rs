//! Requests added up by minute, hour and day, so that no statistic has to read the requests.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;

use super::blocks::Requests;
use super::codec::{Reader, put_bytes};
use super::shelves::{NameIndex, Snapshot};
use super::tally::Sparse;
use super::{MINUTE, Tally};

const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
/// How many periods a query holds in memory at once.
const SIDE_BY_SIDE: usize = 8;

/// A shelf whose positions are periods of one length.
struct Scale {
    shelf: &'static str,
    period: u64,
    /// The longest window that is told in these periods.
    reach: u64,
}

const DAYS: Scale = Scale { shelf: "days", period: DAY, reach: u64::MAX };
const SCALES: [Scale; 3] = [
    Scale { shelf: "minutes", period: MINUTE, reach: 3 * HOUR },
    Scale { shelf: "hours", period: HOUR, reach: 7 * DAY },
    DAYS,
];

/// For how long a shelf's values can still be asked for.
pub fn reach(shelf: &str) -> u64 {
    let scale = SCALES.iter().find(|scale| scale.shelf == shelf);
    scale.map_or(u64::MAX, |scale| scale.reach.saturating_add(scale.period))
}

/// One way to divide the requests into groups.
#[derive(Clone, Copy)]
pub enum View<'a> {
    Servers,
    Names,
    Users,
    /// One user's requests, by name.
    NamesOf(&'a str),
}

const ONE_USER: &str = "user/";

impl<'a> View<'a> {
    /// Its name on a shelf, in pieces.
    fn part(self) -> [&'a str; 2] {
        match self {
            Self::Servers => ["servers", ""],
            Self::Names => ["names", ""],
            Self::Users => ["users", ""],
            Self::NamesOf(user) => [ONE_USER, user],
        }
    }
}

/// Tallies by `SERVER/NAME`. Either half may be empty, and a user stands in place of a name.
pub struct Groups<T = Tally> {
    tallies: HashMap<Box<str>, T>,
    most: usize,
}

impl<T: Default> Groups<T> {
    fn of_at_most(most: usize) -> Self {
        Self { tallies: HashMap::default(), most }
    }

    fn for_part(part: &str) -> Self {
        Self::of_at_most(if part.starts_with(ONE_USER) { 100 } else { 20_000 })
    }

    /// Once there are too many groups, a new name is counted under its server alone.
    fn update<R>(&mut self, group: &str, change: impl FnOnce(&mut T) -> R) -> R {
        if let Some(tally) = self.tallies.get_mut(group) {
            return change(tally);
        }
        match group.split_once('/') {
            Some((server, name)) if self.tallies.len() >= self.most && !name.is_empty() => {
                self.update(&group[..=server.len()], change)
            }
            _ => change(self.tallies.entry(group.into()).or_default()),
        }
    }
}

impl Groups {
    /// The server, name and tally of each group.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, &Tally)> {
        self.tallies.iter().map(|(group, tally)| {
            let (server, name) = group.split_once('/').unwrap_or_default();
            (server, name, tally)
        })
    }

    fn add_recent(&mut self, recent: &Groups<Sparse>) {
        for (group, tally) in &recent.tallies {
            self.update(group, |sum| sum.add_sparse(tally));
        }
    }

    /// The sum comes first, because a timeline needs nothing else.
    fn to_bytes(&self) -> Vec<u8> {
        let (mut sum, mut out) = (Tally::default(), Vec::new());
        self.tallies.values().for_each(|tally| sum.add(tally));
        sum.write(&mut out);
        // The order only makes `add_stored` faster.
        let mut ordered: Vec<_> = self.tallies.iter().collect();
        ordered.sort_unstable_by_key(|(group, _)| *group);
        for (group, tally) in ordered {
            put_bytes(&mut out, group.as_bytes());
            tally.write(&mut out);
        }
        out
    }

    /// Reads the periods side by side, so that a group is still in the cache when it next comes.
    fn add_stored(&mut self, periods: &[Vec<u8>]) -> Result<()> {
        let mut readers: Vec<_> = periods.iter().map(|bytes| Reader(bytes)).collect();
        readers.iter_mut().try_for_each(|reader| Tally::default().add_stored(reader))?;
        while readers.iter().any(|reader| !reader.is_empty()) {
            for reader in readers.iter_mut().filter(|reader| !reader.is_empty()) {
                self.update(reader.text()?, |tally| tally.add_stored(reader))?;
            }
        }
        Ok(())
    }
}

/// The requests of one minute that are not on the shelves of statistics yet.
#[derive(Default)]
pub struct Recent {
    newest: u64,
    parts: HashMap<Box<str>, Groups<Sparse>>,
}

impl Recent {
    pub fn takes(&self, time: u64) -> bool {
        self.parts.is_empty() || self.newest / MINUTE == time / MINUTE
    }

    pub fn count(&mut self, newest: u64, requests: &Requests) {
        self.newest = self.newest.max(newest);
        let mut outcomes: Vec<_> = requests.outcomes.iter().collect();
        outcomes.sort_unstable_by_key(|(index, _)| index);
        let (mut part, mut group) = (String::new(), String::new());
        for alike in outcomes.chunk_by(|a, b| a.0 == b.0) {
            let labels = &requests.labels[alike[0].0];
            let record = |tally: &mut Sparse| {
                alike.iter().for_each(|(_, it)| tally.record(it.micros, it.status.is_error()));
            };
            for (view, server, name) in [
                (View::Servers, labels.server, ""),
                (View::Names, labels.server, labels.name),
                (View::Users, "", labels.user),
                (View::NamesOf(labels.user), labels.server, labels.name),
            ] {
                part.clear();
                part.extend(view.part());
                group.clear();
                group.extend([server, "/", name]);
                match self.parts.get_mut(&*part) {
                    Some(groups) => groups,
                    None => self.parts.entry((*part).into()).or_insert(Groups::for_part(&part)),
                }
                .update(&group, record);
            }
        }
    }

    pub fn shelve(self, shelves: &mut NameIndex) -> Result<()> {
        for (part, recent) in &self.parts {
            for scale in &SCALES {
                let key = (scale.shelf, self.newest / scale.period, &**part);
                let mut groups = Groups::for_part(part);
                groups.add_stored(shelves.get(key)?.as_slice())?;
                groups.add_recent(recent);
                shelves.put(key, self.newest, &groups.to_bytes())?;
            }
        }
        Ok(())
    }
}

/// What happened in a window that ends now. Times are Unix milliseconds.
pub struct Summary {
    /// The start that was asked for, rounded down to a whole step.
    pub since: u64,
    pub step: u64,
    pub groups: Groups,
    /// Every step's start and tally, the quiet ones too.
    pub timeline: BTreeMap<u64, Tally>,
}

pub fn summarize(
    snapshot: &Snapshot,
    recent: &Recent,
    view: View,
    window: u64,
    now: u64,
) -> Result<Summary> {
    let finest = SCALES.iter().find(|scale| window <= scale.reach).unwrap_or(&DAYS);
    let step = finest.period;
    let mut since = now.saturating_sub(window) / step * step;
    if step == DAY {
        let first_day = snapshot.first_position(DAYS.shelf)?.map_or(now, |day| day * DAY);
        since = since.max(first_day.min(now.saturating_sub(30 * DAY)) / DAY * DAY);
    }
    let part = view.part().concat();
    let mut groups = Groups::of_at_most(usize::MAX);
    // Short periods up to the first whole long one, and long ones from there on.
    let (mut from, mut unread) = (since, Vec::new());
    for (index, scale) in SCALES.iter().enumerate() {
        let longer = SCALES.get(index + 1);
        let until = longer.map_or(u64::MAX, |longer| from.next_multiple_of(longer.period));
        if from < until && from <= now {
            let periods = from / scale.period..=(until - 1).min(now) / scale.period;
            snapshot.parts(scale.shelf, periods, &part, |at| {
                if unread.len() == SIDE_BY_SIDE {
                    groups.add_stored(&std::mem::take(&mut unread))?;
                }
                unread.push(at.bytes.to_vec());
                Ok(())
            })?;
        }
        from = until;
    }
    groups.add_stored(&unread)?;

    let steps = since / step..=now / step;
    let mut timeline: BTreeMap<_, _> =
        steps.clone().map(|at| (at * step, Tally::default())).collect();
    // Every view of all requests has the same sum, and the one by server is the shortest.
    let summed = if let View::NamesOf(_) = view { view } else { View::Servers };
    let summed = summed.part().concat();
    snapshot.parts(finest.shelf, steps, &summed, |at| {
        timeline.entry(at.position * step).or_default().add_stored(&mut Reader(at.bytes))
    })?;

    if let Some(recent_groups) = recent.parts.get(&*part)
        && let Some(point) = timeline.get_mut(&(recent.newest / step * step))
    {
        groups.add_recent(recent_groups);
        let summed = recent.parts.get(&*summed).unwrap_or(recent_groups);
        summed.tallies.values().for_each(|tally| point.add_sparse(tally));
    }
    Ok(Summary { since, step, groups, timeline })
}
