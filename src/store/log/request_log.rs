//! The open request log: writes each batch in one transaction, and answers queries.
//!
//! Statistics and the last uses of keys are counted in memory, and saved at a *checkpoint* when
//! the minute changes. Opening the log replays the requests since the last checkpoint, so a crash
//! leaves the statistics in agreement with the requests.

use std::collections::HashMap;
use std::mem;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use redb::{
    CompactionMode, Database, ReadableDatabase, ReadableTable, Table, TableDefinition,
    WriteTransaction,
};

use super::blocks::{BlockWriter, read_lines, read_requests};
use super::file;
use super::groups::{GroupFilter, StatsView};
use super::key_uses::KeyUses;
use super::page::{LogPage, Paging};
use super::partitions::{PartitionReader, PartitionWriter, StoredValue, ValueKey};
use super::record::{RequestLabels, RequestOutcome, StderrLine};
use super::rollup::{PendingMinute, max_useful_age};
use super::summary::{StatsSummary, summarize};
use crate::store::StateFolder;

const REQUESTS_PARTITION: &str = "requests";

/// Under each partition of records, the id of its last record. Ids start at 1, and are never used
/// again.
const COUNTERS: TableDefinition<&str, u64> = TableDefinition::new("counters");
/// The counter that holds the id of the first request after the last checkpoint. Its name is part
/// of the stored format.
const CHECKPOINT_COUNTER: &str = "unshelved";

/// The records that one transaction adds.
#[derive(Default)]
pub struct LogBatch {
    pub requests: BlockWriter,
    /// By server.
    pub stderr: HashMap<Arc<str>, BlockWriter>,
}

#[derive(Clone, Copy)]
pub struct LogLimits {
    /// How long records and statistics are kept, in milliseconds.
    pub retention: u64,
    /// The size of the file, in bytes.
    pub max_size: u64,
}

/// After an error, what it holds in memory may be ahead of the file: drop it and open it again.
pub struct RequestLog {
    database: Database,
    path: PathBuf,
    /// The statistics of the requests since the last checkpoint.
    pending_minute: PendingMinute,
    key_uses: KeyUses,
    has_changed_since_compaction: bool,
}

impl RequestLog {
    /// Opens or creates the log. It loads `key_uses`, and keeps them up to date from then on.
    pub fn open(state: &StateFolder, key_uses: KeyUses) -> Result<Self> {
        let (database, path) = file::open(state)?;
        // A write transaction creates the tables that it opens, and readers need them to exist.
        let transaction = database.begin_write()?;
        PartitionWriter::open(&transaction)?;
        key_uses.load(&transaction)?;
        let checkpoint = read_counter(&transaction.open_table(COUNTERS)?, CHECKPOINT_COUNTER)?;
        transaction.commit()?;

        let pending_minute = PendingMinute::default();
        let mut log =
            Self { database, path, pending_minute, key_uses, has_changed_since_compaction: true };
        log.replay_from(checkpoint)?;
        Ok(log)
    }

    fn replay_from(&mut self, first_id: u64) -> Result<()> {
        let transaction = self.database.begin_read()?;
        let partitions = PartitionReader::open(&transaction)?;
        partitions.visit_forwards(REQUESTS_PARTITION, first_id, |block| {
            self.count_block(block.newest_time, block.bytes)
        })
    }

    /// Saves a batch and applies the limits. Returns when something will next expire.
    pub fn write(&mut self, batch: &LogBatch, limits: LogLimits, now: u64) -> Result<Option<u64>> {
        let transaction = self.database.begin_write()?;
        let mut tables = WriteTables::open(&transaction)?;

        let mut next_id = tables.append(REQUESTS_PARTITION, &batch.requests)?;
        for (server, lines) in &batch.stderr {
            tables.append(&stderr_partition(server), lines)?;
        }
        for block in batch.requests.blocks() {
            if !self.pending_minute.accepts(block.newest_time) {
                self.checkpoint(&mut tables, next_id)?;
            }
            self.count_block(block.newest_time, &block.bytes)?;
            next_id += block.record_count;
        }

        let mut next_expiry = tables.prune(limits, now)?;
        // Requests that have been removed cannot be replayed, so their statistics are saved now.
        if tables.lacks_requests_since_checkpoint(next_id)? {
            self.checkpoint(&mut tables, next_id)?;
            next_expiry = tables.prune(limits, now)?;
        }

        let has_changed = tables.partitions.has_changed();
        drop(tables);
        if has_changed {
            transaction.commit()?;
            self.has_changed_since_compaction = true;
        } else {
            transaction.abort()?;
        }
        Ok(next_expiry)
    }

    /// Counts a block of requests in memory.
    fn count_block(&mut self, newest_time: u64, bytes: &[u8]) -> Result<()> {
        let block = read_requests(newest_time, bytes)?;
        self.pending_minute.add_block(newest_time, &block);
        self.key_uses.add_block(&block);
        Ok(())
    }

    /// Saves what has been counted in memory, which is every request before `next_id`.
    fn checkpoint(&mut self, tables: &mut WriteTables, next_id: u64) -> Result<()> {
        self.key_uses.save(tables.transaction)?;
        mem::take(&mut self.pending_minute).roll_up(&mut tables.partitions)?;
        tables.counters.insert(CHECKPOINT_COUNTER, next_id)?;
        Ok(())
    }

    /// Whether the file is over its limit, and compacting it could help.
    pub fn needs_compaction(&self, limits: LogLimits) -> Result<bool> {
        Ok(self.has_changed_since_compaction && self.path.metadata()?.len() > limits.max_size)
    }

    /// Gives the file's free pages back to the disk.
    pub fn compact(&mut self) -> Result<()> {
        self.database.compact(CompactionMode::Balanced)?;
        self.has_changed_since_compaction = false;
        Ok(())
    }

    /// A page of requests. `to_entry` is given each with its id, and returns `None` to skip it.
    pub fn requests<T>(
        &self,
        paging: Paging,
        mut to_entry: impl FnMut(u64, &RequestLabels, &RequestOutcome) -> Option<T>,
    ) -> Result<LogPage<T>> {
        self.read_page(REQUESTS_PARTITION, paging, |page, stored| {
            let block = read_requests(stored.newest_time, stored.bytes)?;
            Ok(page.add_block(
                &stored,
                &block.requests,
                |request| request.outcome.time,
                |id, request| to_entry(id, &block.labels[request.labels_index], &request.outcome),
            ))
        })
    }

    /// A page of a server's stderr. `to_entry` is given each line with its id.
    pub fn stderr<T>(
        &self,
        server: &str,
        paging: Paging,
        to_entry: impl Fn(u64, &StderrLine) -> T,
    ) -> Result<LogPage<T>> {
        self.read_page(&stderr_partition(server), paging, |page, stored| {
            let lines = read_lines(stored.newest_time, stored.bytes)?;
            Ok(page.add_block(
                &stored,
                &lines,
                |line| line.time,
                |id, line| Some(to_entry(id, line)),
            ))
        })
    }

    fn read_page<T>(
        &self,
        partition: &str,
        paging: Paging,
        mut add_block: impl FnMut(&mut LogPage<T>, StoredValue) -> Result<ControlFlow<()>>,
    ) -> Result<LogPage<T>> {
        let transaction = self.database.begin_read()?;
        let latest_id = read_counter(&transaction.open_table(COUNTERS)?, partition)?;
        let mut page = LogPage::new(paging, latest_id);
        let partitions = PartitionReader::open(&transaction)?;
        partitions
            .visit_backwards(partition, paging.before, |block| add_block(&mut page, block))?;
        Ok(page)
    }

    /// The statistics of the last `window` milliseconds before `now`.
    pub fn summary(
        &self,
        view: StatsView,
        filter: Option<GroupFilter>,
        window: u64,
        now: u64,
    ) -> Result<StatsSummary> {
        let transaction = self.database.begin_read()?;
        let partitions = PartitionReader::open(&transaction)?;
        summarize(&partitions, &self.pending_minute, view, filter, window, now)
    }
}

/// The tables that one write works on. They must be dropped before their transaction ends.
struct WriteTables<'t> {
    transaction: &'t WriteTransaction,
    partitions: PartitionWriter<'t>,
    counters: Table<'t, &'static str, u64>,
}

impl<'t> WriteTables<'t> {
    fn open(transaction: &'t WriteTransaction) -> Result<Self> {
        Ok(Self {
            transaction,
            partitions: PartitionWriter::open(transaction)?,
            counters: transaction.open_table(COUNTERS)?,
        })
    }

    /// Gives the records the partition's next ids and stores them. Returns the first of those ids.
    fn append(&mut self, partition: &str, records: &BlockWriter) -> Result<u64> {
        let first_id = read_counter(&self.counters, partition)? + 1;
        let mut next_id = first_id;
        for block in records.blocks() {
            let key = ValueKey { partition, position: next_id, subkey: "" };
            self.partitions.put(key, block.newest_time, &block.bytes)?;
            next_id += block.record_count;
        }
        self.counters.insert(partition, next_id - 1)?;
        Ok(first_id)
    }

    /// Applies the limits. Returns when something will next expire.
    fn prune(&mut self, limits: LogLimits, now: u64) -> Result<Option<u64>> {
        let retention = |partition: &str| limits.retention.min(max_useful_age(partition));
        // redb doubles its file when it is full, so the contents get half of the limit.
        self.partitions.prune(now, retention, limits.max_size / 2)
    }

    /// Whether pruning has removed a request that opening the log would need to replay.
    fn lacks_requests_since_checkpoint(&self, next_id: u64) -> Result<bool> {
        let oldest_id = self.partitions.oldest_position(REQUESTS_PARTITION)?.unwrap_or(next_id);
        // Before the first checkpoint, a replay starts at the first id.
        let replay_from = read_counter(&self.counters, CHECKPOINT_COUNTER)?.max(1);
        Ok(oldest_id > replay_from)
    }
}

fn stderr_partition(server: &str) -> String {
    format!("stderr/{server}")
}

/// A counter that has never been written is 0.
fn read_counter(counters: &impl ReadableTable<&'static str, u64>, name: &str) -> Result<u64> {
    Ok(counters.get(name)?.map_or(0, |counter| counter.value()))
}
