//! Collects one page of records, newest first.

use std::ops::ControlFlow;

use super::partitions::StoredValue;

/// A page ends once it has read this much, however few entries it has. Writes wait while it reads,
/// so a filter that rarely matches takes several pages.
const MAX_BYTES_READ: usize = 16 * 1024 * 1024;
/// What finding a block costs, counted as bytes read, so that many small blocks end a page too.
const BLOCK_LOOKUP_COST: usize = 256;

/// Which records a page may hold.
#[derive(Clone, Copy)]
pub struct Paging {
    /// Only ids greater than this.
    pub after: u64,
    /// Only ids less than this.
    pub before: u64,
    /// Only records of this time or later.
    pub since: u64,
    /// The most entries on the page.
    pub limit: usize,
}

pub struct LogPage<T> {
    /// Newest first.
    pub entries: Vec<T>,
    /// The [`Paging::before`] of the next page, if there may be one.
    pub next: Option<u64>,
    /// The id of the newest record, matching or not.
    pub latest: u64,
    paging: Paging,
    bytes_read: usize,
}

impl<T> LogPage<T> {
    pub(super) fn new(paging: Paging, latest: u64) -> Self {
        Self { entries: Vec::new(), next: None, latest, paging, bytes_read: 0 }
    }

    /// Adds the matching `records`, which were decoded from `block`. `to_entry` is given each
    /// record with its id, and returns `None` to skip it.
    ///
    /// Breaks when the page is complete, and continues if it needs the next older block.
    pub(super) fn add_block<R>(
        &mut self,
        block: &StoredValue,
        records: &[R],
        time_of: impl Fn(&R) -> u64,
        mut to_entry: impl FnMut(u64, &R) -> Option<T>,
    ) -> ControlFlow<()> {
        let Paging { after, before, since, limit } = self.paging;
        for (offset, record) in records.iter().enumerate().rev() {
            let id = block.position + offset as u64;
            if id <= after || time_of(record) < since {
                return ControlFlow::Break(());
            }
            if id < before
                && let Some(entry) = to_entry(id, record)
            {
                if self.entries.len() == limit {
                    // This record is the first of the next page.
                    self.next = Some(id + 1);
                    return ControlFlow::Break(());
                }
                self.entries.push(entry);
            }
        }
        self.bytes_read += block.bytes.len() + BLOCK_LOOKUP_COST;
        if self.bytes_read > MAX_BYTES_READ {
            self.next = Some(block.position);
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }
}
