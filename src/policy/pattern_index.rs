//! Finding the patterns that match a name, among many, without trying each.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::Deref;

use foldhash::HashMap;

use super::pattern::Pattern;
use super::uri::{is_ambiguous, uri_readings};

/// So few patterns are all tried, which is quicker than an index.
const MAX_UNINDEXED: usize = 8;

/// Where the text between two stars must be in a name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Anchor {
    Whole,
    Start,
    End,
    Anywhere,
}

/// Files each pattern under one piece of its literal text, and knows it by its position.
#[derive(Default)]
pub struct PatternIndex {
    count: usize,
    /// By the hash of a piece. A collision only adds a candidate.
    by_piece: HashMap<u64, Vec<usize>>,
    /// The anchor and length of each piece in use, which say what to look up of a name.
    shapes: BTreeSet<(Anchor, usize)>,
}

impl PatternIndex {
    pub fn new(patterns: &[impl AsRef<str>]) -> Self {
        let mut index = Self { count: patterns.len(), ..Self::default() };
        if patterns.len() <= MAX_UNINDEXED {
            return index;
        }
        let mut uses = HashMap::<_, usize>::default();
        for piece in patterns.iter().flat_map(|pattern| pieces(pattern.as_ref())) {
            *uses.entry(piece).or_default() += 1;
        }
        for (position, pattern) in patterns.iter().enumerate() {
            // The rarest, so that `get_*_7` is not tried for every name that starts with `get_`.
            let rarest = pieces(pattern.as_ref()).into_iter().min_by_key(|piece| uses[piece]);
            // Every name starts with nothing.
            let (anchor, text) = rarest.unwrap_or((Anchor::Start, ""));
            let key = index.key(anchor, text.as_bytes());
            index.by_piece.entry(key).or_default().push(position);
            index.shapes.insert((anchor, text.len()));
        }
        index
    }

    /// The positions of all patterns that match one of `names`, and perhaps of others. In order.
    pub fn candidates(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<usize> {
        if self.count <= MAX_UNINDEXED {
            return (0..self.count).collect();
        }
        let mut found = Vec::new();
        let mut seen = BTreeSet::new();
        for name in names {
            let name = name.as_ref().as_bytes();
            for &(anchor, length) in &self.shapes {
                let Some(last_start) = name.len().checked_sub(length) else { continue };
                let starts = match anchor {
                    Anchor::Whole if last_start > 0 => continue,
                    Anchor::Whole | Anchor::Start => 0..=0,
                    Anchor::End => last_start..=last_start,
                    Anchor::Anywhere => 0..=last_start,
                };
                for start in starts {
                    let key = self.key(anchor, &name[start..start + length]);
                    if let Some(positions) = self.by_piece.get(&key)
                        && seen.insert(key)
                    {
                        found.extend_from_slice(positions);
                    }
                }
            }
        }
        found.sort_unstable();
        found
    }

    fn key(&self, anchor: Anchor, text: &[u8]) -> u64 {
        self.by_piece.hasher().hash_one((anchor, text))
    }
}

/// The texts that every name has which `pattern` matches.
fn pieces(pattern: &str) -> Vec<(Anchor, &str)> {
    let Some((start, rest)) = pattern.split_once('*') else {
        return vec![(Anchor::Whole, pattern)];
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let mut pieces = vec![(Anchor::End, end), (Anchor::Start, start)];
    pieces.extend(middle.split('*').map(|text| (Anchor::Anywhere, text)));
    pieces.retain(|(_, text)| !text.is_empty());
    pieces
}

/// A list of patterns with its index.
#[derive(Default)]
pub struct PatternList {
    patterns: Vec<Pattern>,
    index: PatternIndex,
}

impl PatternList {
    /// The positions of those that match.
    pub fn matching(&self, name: &str) -> impl Iterator<Item = usize> {
        let candidates = self.index.candidates([name]).into_iter();
        candidates.filter(move |&position| self.patterns[position].matches(name))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.matching(name).next().is_some()
    }

    /// Those that match one of `names`, and perhaps others.
    pub fn candidates(&self, names: impl IntoIterator<Item = String>) -> Vec<&Pattern> {
        self.index.candidates(names).into_iter().map(|position| &self.patterns[position]).collect()
    }

    /// Whether some server could take a normalized URI for one that they match. Each must be
    /// a [`super::loose_uri_pattern`].
    pub fn may_name(&self, uri: &str) -> bool {
        !self.patterns.is_empty()
            && (is_ambiguous(uri) || uri_readings(uri).iter().any(|reading| self.matches(reading)))
    }
}

impl FromIterator<Pattern> for PatternList {
    fn from_iter<I: IntoIterator<Item = Pattern>>(patterns: I) -> Self {
        let patterns = Vec::from_iter(patterns);
        let index = PatternIndex::new(&patterns.iter().map(Pattern::as_str).collect::<Vec<_>>());
        Self { patterns, index }
    }
}

impl Deref for PatternList {
    type Target = [Pattern];

    fn deref(&self) -> &[Pattern] {
        &self.patterns
    }
}

/// Values that are filed under patterns, several under each.
pub struct PatternMap<T> {
    patterns: PatternList,
    values: Vec<Vec<T>>,
}

impl<T> PatternMap<T> {
    /// The values of all patterns that match `name`.
    pub fn get(&self, name: &str) -> impl Iterator<Item = &T> {
        self.patterns.matching(name).flat_map(|position| &self.values[position])
    }

    /// The same patterns, each with one value that is made from all of its own.
    pub fn merge<U>(self, mut merge: impl FnMut(&Pattern, Vec<T>) -> U) -> PatternMap<U> {
        let groups = self.patterns.iter().zip(self.values);
        let values = groups.map(|(pattern, values)| vec![merge(pattern, values)]).collect();
        PatternMap { patterns: self.patterns, values }
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.values.iter().flatten()
    }
}

impl<T> FromIterator<(Pattern, T)> for PatternMap<T> {
    fn from_iter<I: IntoIterator<Item = (Pattern, T)>>(pairs: I) -> Self {
        let mut by_pattern = HashMap::<_, Vec<_>>::default();
        for (pattern, value) in pairs {
            by_pattern.entry(pattern).or_default().push(value);
        }
        let (patterns, values): (Vec<_>, _) = by_pattern.into_iter().unzip();
        Self { patterns: patterns.into_iter().collect(), values }
    }
}
