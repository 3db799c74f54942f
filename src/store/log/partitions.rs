//! The table of values, divided into named partitions that each lose their oldest values first.
//!
//! | Partition | Position | Subkey | Value |
//! |---|---|---|---|
//! | `requests`, `stderr/SERVER` | The id of the first record | Empty | A block of records |
//! | `minutes`, `hours`, `days` | The period's number since 1970 | A view | Its histograms |

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range, RangeInclusive};

use anyhow::Result;
use redb::{
    ReadOnlyTable, ReadTransaction, ReadableTable, Table, TableDefinition, WriteTransaction,
};

// redb stores the names of a table's types and checks them on opening, so these stay tuples.
/// The fields of [`ValueKey`].
type RawKey<'a> = (&'a str, u64, &'a str);
/// The time of the newest record in the value, and the value.
type RawValue = (u64, &'static [u8]);

const VALUES: TableDefinition<RawKey<'static>, RawValue> = TableDefinition::new("values");
/// The sum of [`size_on_disk`] over each partition's values. An empty partition has no row.
const SIZES: TableDefinition<&str, u64> = TableDefinition::new("sizes");

/// The most values that one pruning removes. It keeps a transaction short when a limit is lowered
/// by a lot.
const MAX_REMOVALS: usize = 20_000;

#[derive(Clone, Copy)]
pub struct ValueKey<'a> {
    pub partition: &'a str,
    /// Orders a partition's values from oldest to newest.
    pub position: u64,
    /// Tells apart the values at one position.
    pub subkey: &'a str,
}

impl<'a> ValueKey<'a> {
    fn raw(self) -> RawKey<'a> {
        (self.partition, self.position, self.subkey)
    }
}

/// The partitions, inside a write transaction.
pub struct PartitionWriter<'t> {
    values: Table<'t, RawKey<'static>, RawValue>,
    sizes: Table<'t, &'static str, u64>,
    has_changed: bool,
}

/// What pruning needs to know about a partition's oldest value.
struct OldestValue {
    position: u64,
    subkey: String,
    newest_time: u64,
    size: u64,
}

impl<'t> PartitionWriter<'t> {
    /// Creates the tables if they do not exist.
    pub fn open(transaction: &'t WriteTransaction) -> Result<Self> {
        Ok(Self {
            values: transaction.open_table(VALUES)?,
            sizes: transaction.open_table(SIZES)?,
            has_changed: false,
        })
    }

    /// Whether any value has been put or removed.
    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    pub fn get(&self, key: ValueKey) -> Result<Option<Vec<u8>>> {
        let Some(value) = self.values.get(key.raw())? else { return Ok(None) };
        let (_newest_time, bytes) = value.value();
        Ok(Some(bytes.to_vec()))
    }

    /// Adds or replaces a value. Its age is counted from `newest_time`.
    pub fn put(&mut self, key: ValueKey, newest_time: u64, bytes: &[u8]) -> Result<()> {
        let mut freed = 0;
        if let Some(replaced) = self.values.insert(key.raw(), (newest_time, bytes))? {
            let (_newest_time, replaced_bytes) = replaced.value();
            freed = size_on_disk(replaced_bytes);
        }
        let size = self.sizes.get(key.partition)?.map_or(0, |size| size.value());
        self.sizes.insert(key.partition, (size + size_on_disk(bytes)).saturating_sub(freed))?;
        self.has_changed = true;
        Ok(())
    }

    pub fn oldest_position(&self, partition: &str) -> Result<Option<u64>> {
        Ok(self.oldest(partition)?.map(|oldest| oldest.position))
    }

    /// Removes the values that are older than their partition's `retention`. Then removes from the
    /// largest partition until all fit in `max_bytes`, so a flood in one never empties another.
    ///
    /// Returns the time at which there will next be something to remove.
    pub fn prune(
        &mut self,
        now: u64,
        retention: impl Fn(&str) -> u64,
        max_bytes: u64,
    ) -> Result<Option<u64>> {
        let mut sizes = self.read_sizes()?;
        let mut removals = 0;

        let mut next_expiry = None;
        for (partition, size) in &mut sizes {
            while let Some(oldest) = self.oldest(partition)? {
                let expiry = oldest.newest_time.saturating_add(retention(partition));
                if expiry > now || removals == MAX_REMOVALS {
                    next_expiry = Some(expiry.min(next_expiry.unwrap_or(u64::MAX)));
                    break;
                }
                self.remove(partition, &oldest, size)?;
                removals += 1;
            }
        }

        while sizes.values().sum::<u64>() > max_bytes
            && let Some((largest, size)) = sizes.iter_mut().max_by_key(|(_, size)| **size)
            && let Some(oldest) = self.oldest(largest)?
        {
            if removals == MAX_REMOVALS {
                return Ok(Some(now));
            }
            self.remove(largest, &oldest, size)?;
            removals += 1;
        }
        Ok(next_expiry)
    }

    fn read_sizes(&self) -> Result<BTreeMap<String, u64>> {
        let mut sizes = BTreeMap::new();
        for row in self.sizes.iter()? {
            let (partition, size) = row?;
            sizes.insert(partition.value().to_owned(), size.value());
        }
        Ok(sizes)
    }

    fn oldest(&self, partition: &str) -> Result<Option<OldestValue>> {
        let mut rows = self.values.range(key_range(partition, 0..u64::MAX))?;
        let Some((key, value)) = rows.next().transpose()? else { return Ok(None) };
        let (_partition, position, subkey) = key.value();
        let (newest_time, bytes) = value.value();
        let size = size_on_disk(bytes);
        Ok(Some(OldestValue { position, subkey: subkey.to_owned(), newest_time, size }))
    }

    /// Also lowers `partition_size`, the caller's copy of the partition's row in [`SIZES`].
    fn remove(
        &mut self,
        partition: &str,
        oldest: &OldestValue,
        partition_size: &mut u64,
    ) -> Result<()> {
        let key = ValueKey { partition, position: oldest.position, subkey: &oldest.subkey };
        self.values.remove(key.raw())?;
        *partition_size = partition_size.saturating_sub(oldest.size);
        if *partition_size == 0 {
            self.sizes.remove(partition)?;
        } else {
            self.sizes.insert(partition, *partition_size)?;
        }
        self.has_changed = true;
        Ok(())
    }
}

/// Estimates what a value takes in the file. Small values share pages, which may be half empty. A
/// large one has a page of its own, whose size is a power of two.
fn size_on_disk(bytes: &[u8]) -> u64 {
    /// An allowance for the key, the time and redb's bookkeeping.
    const ROW_OVERHEAD: u64 = 80;
    match bytes.len() as u64 + ROW_OVERHEAD {
        small @ ..2048 => 2 * small,
        large => large.next_power_of_two(),
    }
}

/// The keys of every value at these positions. The empty subkey sorts first.
fn key_range(partition: &str, positions: Range<u64>) -> Range<RawKey<'_>> {
    (partition, positions.start, "")..(partition, positions.end, "")
}

/// A value as a reader finds it.
pub struct StoredValue<'a> {
    pub position: u64,
    /// The time of the newest record in it.
    pub newest_time: u64,
    pub bytes: &'a [u8],
}

/// The partitions as they were when a read transaction began.
pub struct PartitionReader {
    values: ReadOnlyTable<RawKey<'static>, RawValue>,
}

impl PartitionReader {
    pub fn open(transaction: &ReadTransaction) -> Result<Self> {
        Ok(Self { values: transaction.open_table(VALUES)? })
    }

    pub fn oldest_position(&self, partition: &str) -> Result<Option<u64>> {
        let mut rows = self.values.range(key_range(partition, 0..u64::MAX))?;
        let Some((key, _value)) = rows.next().transpose()? else { return Ok(None) };
        let (_partition, position, _subkey) = key.value();
        Ok(Some(position))
    }

    /// Visits the value with this subkey at each of `positions` that has one, oldest first.
    pub fn visit_subkey(
        &self,
        partition: &str,
        positions: RangeInclusive<u64>,
        subkey: &str,
        mut visit: impl FnMut(StoredValue) -> Result<()>,
    ) -> Result<()> {
        for position in positions {
            if let Some(value) = self.values.get(ValueKey { partition, position, subkey }.raw())? {
                let (newest_time, bytes) = value.value();
                visit(StoredValue { position, newest_time, bytes })?;
            }
        }
        Ok(())
    }

    /// Visits the values at position `from` and above, oldest first.
    pub fn visit_forwards(
        &self,
        partition: &str,
        from: u64,
        mut visit: impl FnMut(StoredValue) -> Result<()>,
    ) -> Result<()> {
        for row in self.values.range(key_range(partition, from..u64::MAX))? {
            let (key, value) = row?;
            let (_partition, position, _subkey) = key.value();
            let (newest_time, bytes) = value.value();
            visit(StoredValue { position, newest_time, bytes })?;
        }
        Ok(())
    }

    /// Visits the values under position `below`, newest first, until `visit` breaks.
    pub fn visit_backwards(
        &self,
        partition: &str,
        below: u64,
        mut visit: impl FnMut(StoredValue) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        for row in self.values.range(key_range(partition, 0..below))?.rev() {
            let (key, value) = row?;
            let (_partition, position, _subkey) = key.value();
            let (newest_time, bytes) = value.value();
            if visit(StoredValue { position, newest_time, bytes })?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
