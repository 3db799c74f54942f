//! The faults that a load has found so far.

use std::collections::BTreeSet;

use super::fault::{Fault, Severity};

/// The limit for errors, and again for the rest. It bounds what a hostile file can cost.
pub const MAX_FAULTS: usize = 500;

/// Holds sets, because a fault in an anchor or in `defaults` is found again at each use.
#[derive(Default)]
pub struct Report {
    pub(super) errors: BTreeSet<Fault>,
    /// Warnings and notes.
    pub(super) warnings: BTreeSet<Fault>,
}

impl Report {
    pub fn add(&mut self, fault: Fault) {
        let faults = match fault.severity {
            Severity::Error => &mut self.errors,
            Severity::Warning(_) | Severity::Note => &mut self.warnings,
        };
        if faults.len() < MAX_FAULTS {
            faults.insert(fault);
        }
    }

    /// Adds the warnings and notes of `other`, and returns its errors.
    pub fn merge_warnings(&mut self, other: Self) -> BTreeSet<Fault> {
        for warning in other.warnings {
            self.add(warning);
        }
        other.errors
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    /// With its line, for text that is not in a file.
    pub fn first_error(&self) -> Option<String> {
        self.errors.first().map(|fault| format!("line {}: {}", fault.span.line(), fault.summary()))
    }

    /// Whether further errors would be dropped.
    pub fn is_full(&self) -> bool {
        self.errors.len() == MAX_FAULTS
    }
}
