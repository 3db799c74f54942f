//! A name that clients see for a tool, a prompt or a page, and which patterns match it.

use std::sync::Arc;

use super::pattern::Pattern;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Alias {
    pub name: Arc<str>,
    /// How much of `name` is its server's prefix.
    pub prefix_length: usize,
}

impl Alias {
    pub fn without_prefix(name: &str) -> Self {
        Self { name: name.into(), prefix_length: 0 }
    }

    /// A pattern does not match by a part of the prefix alone, or `post*` would take in every tool
    /// of `postgres`.
    pub fn is_matched_by(&self, pattern: &Pattern) -> bool {
        if !pattern.matches(&self.name) {
            return false;
        }
        let prefix = self.name.get(..self.prefix_length).unwrap_or_default();
        let is_matched_by_prefix = pattern.as_str().ends_with('*') && pattern.matches(prefix);
        !is_matched_by_prefix || spells_prefix(pattern, prefix)
    }
}

/// Whether `pattern` is written for names at `/mcp`. Every default prefix ends in `__`.
pub fn spells_prefix(pattern: &Pattern, prefix: &str) -> bool {
    pattern.as_str().contains(prefix) || pattern.as_str().contains("__")
}
