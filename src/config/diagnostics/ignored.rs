//! The warnings that the files have accepted with `ignore_warnings`, and where.

use std::collections::{BTreeMap, BTreeSet};

use super::fault::Span;
use super::warning::Warning;

#[derive(Default)]
pub struct IgnoredWarnings {
    everywhere: BTreeSet<Warning>,
    /// The keys and values of the entries that ignore each.
    at: BTreeMap<Warning, BTreeSet<Span>>,
}

impl IgnoredWarnings {
    pub fn add_everywhere(&mut self, warning: Warning) {
        self.everywhere.insert(warning);
    }

    pub fn add_at(&mut self, warning: Warning, spans: &[Span]) {
        self.at.entry(warning).or_default().extend(spans);
    }

    /// `span` may be a part of a value, such as one reference in it.
    pub fn covers(&self, warning: Warning, span: Span) -> bool {
        let line_start = Span::new(span.file(), span.line(), 0, 0);
        let last_at_column = Span::new(span.file(), span.line(), span.column(), usize::MAX);
        let holds_it = |outer: &Span| span.column() <= outer.column() + outer.width();
        let is_in = |spans: &BTreeSet<Span>| {
            spans.range(line_start..=last_at_column).next_back().is_some_and(holds_it)
        };
        self.everywhere.contains(&warning) || self.at.get(&warning).is_some_and(is_in)
    }
}
