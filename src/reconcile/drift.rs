//! How a server differs from its pin in the lockfile.

use super::name_list::name_list;
use crate::config::{Difference, LOCK_FILE};

#[derive(Clone, Default)]
pub struct Drift {
    pub differences: Vec<Difference>,
    /// The tools and prompts that would be served if they matched the pin. Sorted.
    pub withheld: Vec<String>,
}

impl Drift {
    /// Adds the drift of another catalog of the same server, such as one user's own.
    pub fn merge(&mut self, other: &Self) {
        self.differences.extend_from_slice(&other.differences);
        self.differences.sort_by(|left, right| left.name.cmp(&right.name));
        self.differences.dedup_by(|left, right| left.name == right.name);
        self.withheld.extend_from_slice(&other.withheld);
        self.withheld.sort_unstable();
        self.withheld.dedup();
    }

    /// `None` if nothing is withheld.
    pub fn warning(&self, server: &str) -> Option<String> {
        let names = name_list(&self.withheld);
        if names.is_empty() {
            return None;
        }
        let advice = format!("review the change, then run `remora lock {server}`");
        Some(format!("withheld for not being as in {LOCK_FILE}: {names}; {advice}"))
    }
}
