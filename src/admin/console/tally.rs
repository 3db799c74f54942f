//! Counting what the rules say to somebody about many tools, prompts or resources.

use super::format::format_count;
use super::visibility::IndexedEntry;
use crate::table::{Principal, Table, Verdict};

#[derive(Default)]
pub struct Tally {
    pub allowed: usize,
    pub conditional: usize,
    pub asked: usize,
    pub denied: usize,
}

impl Tally {
    pub fn new(table: &Table, who: &Principal, entries: &[IndexedEntry]) -> Self {
        let mut tally = Self::default();
        for &IndexedEntry { index, .. } in entries {
            tally.add(table.decide(who, index, None).verdict);
        }
        tally
    }

    pub fn add(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Allowed => self.allowed += 1,
            Verdict::Conditional => self.conditional += 1,
            Verdict::Ask => self.asked += 1,
            Verdict::Denied => self.denied += 1,
        }
    }

    /// All that is not denied outright.
    pub fn usable(&self) -> usize {
        self.allowed + self.conditional + self.asked
    }

    /// The CSS class, and words such as "3 allowed", for each verdict that occurs.
    pub fn parts(&self) -> Vec<(&'static str, String)> {
        let counts = [
            (Verdict::Allowed, self.allowed),
            (Verdict::Conditional, self.conditional),
            (Verdict::Ask, self.asked),
            (Verdict::Denied, self.denied),
        ];
        let part = |(verdict, count): (Verdict, usize)| {
            let (class, words) = class_and_words(verdict);
            (count > 0).then(|| (class, format!("{} {words}", format_count(count as u64))))
        };
        counts.into_iter().filter_map(part).collect()
    }
}

pub fn class_and_words(verdict: Verdict) -> (&'static str, &'static str) {
    match verdict {
        Verdict::Allowed => ("allowed", "allowed"),
        Verdict::Conditional => ("conditional", "on a condition"),
        Verdict::Ask => ("asked", "with approval"),
        Verdict::Denied => ("unruled", "denied"),
    }
}
