//! The request log: requests, their statistics and servers' stderr, in one redb file.
//!
//! One thread owns it. Times are Unix milliseconds and always arrive as arguments.

mod blocks;
mod codec;
mod file;
mod keys;
mod page;
mod rollup;
mod shelves;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::mem;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use redb::{
    CompactionMode, Database, ReadableDatabase, ReadableTable, Table, TableDefinition,
    WriteTransaction,
};

use super::StateFolder;
use blocks::read_requests;
pub use blocks::{Blocks, Labels, Outcome, Status};
pub use keys::KeyUses;
pub use page::{Page, Paging};
use rollup::Recent;
pub use rollup::{Summary, View};
use shelves::{NameIndex, Snapshot};
pub use tally::Tally;

const MINUTE: u64 = 60_000;
const REQUESTS: &str = "requests";

/// For each shelf of records, the id of its last one. Ids start at 1 and are never used again.
const COUNTERS: TableDefinition<&str, u64> = TableDefinition::new("counters");
/// The counter that names the first request that is not on the shelves of statistics.
const UNSHELVED: &str = "unshelved";

/// Everything that one transaction adds.
#[derive(Default)]
pub struct Batch {
    pub requests: Blocks,
    pub stderr: HashMap<Arc<str>, Blocks>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub retention: u64,
    pub max_size: u64,
}

/// After an error this must be dropped and opened again.
pub struct RequestLog {
    database: Database,
    path: PathBuf,
    /// These two are saved once a minute. Opening counts the requests since then again.
    recent: Recent,
    key_uses: KeyUses,
    compacted_at: u64,
}

impl RequestLog {
    pub fn open(state: &StateFolder, key_uses: KeyUses) -> Result<Self> {
        let (database, path) = file::open(state)?;
        // Readers need the tables to exist.
        let transaction = database.begin_write()?;
        NameIndex::open(&transaction)?;
        key_uses.load(&transaction)?;
        let unshelved = counter(&transaction.open_table(COUNTERS)?, UNSHELVED)?;
        transaction.commit()?;

        let mut log = Self { database, path, recent: Recent::default(), key_uses, compacted_at: 0 };
        let reading = log.database.begin_read()?;
        Snapshot::open(&reading)?
            .forwards(REQUESTS, unshelved, |at| log.count(at.newest, at.bytes))?;
        Ok(log)
    }

    /// Saves a batch and applies the limits. Returns when something will next expire.
    pub fn write(&mut self, batch: &Batch, limits: Limits, now: u64) -> Result<Option<u64>> {
        let transaction = self.database.begin_write()?;
        let mut shelves = NameIndex::open(&transaction)?;
        let mut counters = transaction.open_table(COUNTERS)?;

        let first = append(&mut shelves, &mut counters, REQUESTS, &batch.requests)?;
        for (server, lines) in &batch.stderr {
            append(&mut shelves, &mut counters, &stderr_shelf(server), lines)?;
        }
        let mut id = first;
        for block in &batch.requests.all {
            if !self.recent.takes(block.newest) {
                self.shelve(&mut shelves, &transaction)?;
                counters.insert(UNSHELVED, id)?;
            }
            self.count(block.newest, &block.bytes)?;
            id += block.records;
        }
        let lifetime = |shelf: &str| limits.retention.min(rollup::reach(shelf));
        // redb doubles its file when it is full, so the contents get half of the limit.
        let budget = limits.max_size / 2;
        let mut due = shelves.prune(now, lifetime, budget)?;
        // What has been removed could not be counted again after a restart.
        let oldest = shelves.oldest(REQUESTS)?.map_or(id, |oldest| oldest.position);
        if oldest > counter(&counters, UNSHELVED)?.max(1) {
            self.shelve(&mut shelves, &transaction)?;
            counters.insert(UNSHELVED, id)?;
            due = shelves.prune(now, lifetime, budget)?;
        }

        let changed = shelves.changed();
        drop((shelves, counters));
        if !changed {
            transaction.abort()?;
            return Ok(due);
        }
        transaction.commit()?;
        if now >= self.compacted_at + MINUTE && self.path.metadata()?.len() > limits.max_size {
            self.database.compact(CompactionMode::Balanced)?;
            self.compacted_at = now;
        }
        Ok(due)
    }

    fn count(&mut self, newest: u64, block: &[u8]) -> Result<()> {
        let requests = read_requests(newest, block)?;
        self.recent.count(newest, &requests);
        self.key_uses.note(&requests);
        Ok(())
    }

    fn shelve(&mut self, shelves: &mut NameIndex, transaction: &WriteTransaction) -> Result<()> {
        self.key_uses.save(transaction)?;
        mem::take(&mut self.recent).shelve(shelves)
    }

    /// A page of requests. `pick` turns each into an entry, or passes it over.
    pub fn requests<T>(
        &self,
        paging: Paging,
        mut pick: impl FnMut(u64, &Labels, &Outcome) -> Option<T>,
    ) -> Result<Page<T>> {
        self.page(REQUESTS, paging, |page, at| {
            let block = read_requests(at.newest, at.bytes)?;
            Ok(page.fill(
                &at,
                &block.outcomes,
                |(_, outcome)| outcome.time,
                |id, (index, outcome)| pick(id, &block.labels[*index], outcome),
            ))
        })
    }

    /// A page of a server's stderr. `pick` is given each line's id, time and text.
    pub fn stderr<T>(
        &self,
        server: &str,
        paging: Paging,
        pick: impl Fn(u64, u64, &str) -> T,
    ) -> Result<Page<T>> {
        self.page(&stderr_shelf(server), paging, |page, at| {
            let lines = blocks::read_lines(at.newest, at.bytes)?;
            Ok(page.fill(&at, &lines, |line| line.0, |id, line| Some(pick(id, line.0, line.1))))
        })
    }

    fn page<T>(
        &self,
        shelf: &str,
        paging: Paging,
        mut fill: impl FnMut(&mut Page<T>, shelves::Found) -> Result<bool>,
    ) -> Result<Page<T>> {
        let reading = self.database.begin_read()?;
        let mut page = Page::new(paging, counter(&reading.open_table(COUNTERS)?, shelf)?);
        Snapshot::open(&reading)?.backwards(shelf, paging.before, |at| fill(&mut page, at))?;
        Ok(page)
    }

    pub fn summary(&self, view: View, window: u64, now: u64) -> Result<Summary> {
        let reading = self.database.begin_read()?;
        rollup::summarize(&Snapshot::open(&reading)?, &self.recent, view, window, now)
    }
}

fn stderr_shelf(server: &str) -> String {
    format!("stderr/{server}")
}

fn counter(counters: &impl ReadableTable<&'static str, u64>, name: &str) -> Result<u64> {
    Ok(counters.get(name)?.map_or(0, |found| found.value()))
}

/// Puts each block at the id of its first record, and returns the first of those.
fn append(
    shelves: &mut NameIndex,
    counters: &mut Table<&'static str, u64>,
    shelf: &str,
    blocks: &Blocks,
) -> Result<u64> {
    let first = counter(counters, shelf)? + 1;
    let mut id = first;
    for block in &blocks.all {
        shelves.put((shelf, id, ""), block.newest, &block.bytes)?;
        id += block.records;
    }
    counters.insert(shelf, id - 1)?;
    Ok(first)
}
