//! The database's layout: named shelves of dated values, which lose their oldest first.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use redb::{ReadOnlyTable, ReadTransaction, ReadableTable, Table, TableDefinition};

/// Shelf, position on it, and which part of what is at that position.
type Key = (&'static str, u64, &'static str);
/// The time of the newest thing in the value, and the value.
type Dated = (u64, &'static [u8]);

const VALUES: TableDefinition<Key, Dated> = TableDefinition::new("values");
/// The room that each shelf takes.
const SIZES: TableDefinition<&str, u64> = TableDefinition::new("sizes");

/// Keeps one transaction short when a limit is lowered by a lot.
const MOST_REMOVALS: usize = 20_000;

pub struct NameIndex<'t> {
    values: Table<'t, Key, Dated>,
    sizes: Table<'t, &'static str, u64>,
    changed: bool,
}

impl<'t> NameIndex<'t> {
    pub fn open(transaction: &'t redb::WriteTransaction) -> Result<Self> {
        let (values, sizes) = (transaction.open_table(VALUES)?, transaction.open_table(SIZES)?);
        Ok(Self { values, sizes, changed: false })
    }

    pub fn changed(&self) -> bool {
        self.changed
    }

    pub fn get(&self, key: (&str, u64, &str)) -> Result<Option<Vec<u8>>> {
        Ok(self.values.get(key)?.map(|found| found.value().1.to_vec()))
    }

    pub fn put(&mut self, key: (&str, u64, &str), newest: u64, bytes: &[u8]) -> Result<()> {
        let replaced = self.values.insert(key, (newest, bytes))?.map(|old| room(old.value().1));
        let size = self.sizes.get(key.0)?.map_or(0, |size| size.value());
        self.sizes.insert(key.0, (size + room(bytes)).saturating_sub(replaced.unwrap_or(0)))?;
        self.changed = true;
        Ok(())
    }

    /// Removes what has outlived its shelf's `lifetime`, and then takes from the fullest shelf
    /// until all fit in `budget`. So a flood on one shelf never empties another.
    ///
    /// Returns the time at which there will next be something to remove.
    pub fn prune(
        &mut self,
        now: u64,
        lifetime: impl Fn(&str) -> u64,
        budget: u64,
    ) -> Result<Option<u64>> {
        let mut sizes = BTreeMap::new();
        for entry in self.sizes.iter()? {
            let (shelf, size) = entry?;
            sizes.insert(shelf.value().to_owned(), size.value());
        }
        let mut removals = 0..MOST_REMOVALS;
        let mut due = None;
        for (shelf, size) in &mut sizes {
            while let Some(oldest) = self.oldest(shelf)? {
                let expiry = oldest.newest.saturating_add(lifetime(shelf));
                if expiry > now || removals.next().is_none() {
                    due = Some(expiry.min(due.unwrap_or(u64::MAX)));
                    break;
                }
                self.remove(shelf, &oldest, size)?;
            }
        }
        while sizes.values().sum::<u64>() > budget
            && let Some((shelf, size)) = sizes.iter_mut().max_by_key(|(_, size)| **size)
            && let Some(oldest) = self.oldest(shelf)?
        {
            if removals.next().is_none() {
                return Ok(Some(now));
            }
            self.remove(shelf, &oldest, size)?;
        }
        Ok(due)
    }

    pub fn oldest(&self, shelf: &str) -> Result<Option<Oldest>> {
        let first = self.values.range(span(shelf, 0..u64::MAX))?.next().transpose()?;
        Ok(first.map(|(key, value)| {
            let ((_, position, part), (newest, bytes)) = (key.value(), value.value());
            Oldest { position, part: part.to_owned(), newest, room: room(bytes) }
        }))
    }

    fn remove(&mut self, shelf: &str, oldest: &Oldest, size: &mut u64) -> Result<()> {
        self.values.remove((shelf, oldest.position, &*oldest.part))?;
        *size = size.saturating_sub(oldest.room);
        match *size {
            0 => self.sizes.remove(shelf)?,
            size => self.sizes.insert(shelf, size)?,
        };
        self.changed = true;
        Ok(())
    }
}

pub struct Oldest {
    pub position: u64,
    part: String,
    newest: u64,
    room: u64,
}

/// What a value takes in the file. Small ones share pages that may be half empty; a large one
/// has a page of its own, whose size is a power of two.
fn room(bytes: &[u8]) -> u64 {
    match bytes.len() as u64 + 80 {
        small @ ..2048 => 2 * small,
        large => large.next_power_of_two(),
    }
}

fn span(shelf: &str, positions: Range<u64>) -> Range<(&str, u64, &str)> {
    (shelf, positions.start, "")..(shelf, positions.end, "")
}

/// A value and its place.
pub struct Found<'a> {
    pub position: u64,
    pub newest: u64,
    pub bytes: &'a [u8],
}

/// The shelves as they were at one moment.
pub struct Snapshot(ReadOnlyTable<Key, Dated>);

impl Snapshot {
    pub fn open(transaction: &ReadTransaction) -> Result<Self> {
        Ok(Self(transaction.open_table(VALUES)?))
    }

    pub fn first_position(&self, shelf: &str) -> Result<Option<u64>> {
        let first = self.0.range(span(shelf, 0..u64::MAX))?.next().transpose()?;
        Ok(first.map(|(key, _)| key.value().1))
    }

    /// Visits one part at each of `positions` that has it.
    pub fn parts(
        &self,
        shelf: &str,
        positions: RangeInclusive<u64>,
        part: &str,
        mut visit: impl FnMut(Found) -> Result<()>,
    ) -> Result<()> {
        for position in positions {
            if let Some(value) = self.0.get((shelf, position, part))? {
                let (newest, bytes) = value.value();
                visit(Found { position, newest, bytes })?;
            }
        }
        Ok(())
    }

    pub fn forwards(
        &self,
        shelf: &str,
        from: u64,
        mut visit: impl FnMut(Found) -> Result<()>,
    ) -> Result<()> {
        self.0.range(span(shelf, from..u64::MAX))?.try_for_each(|entry| {
            let (key, value) = entry?;
            let (newest, bytes) = value.value();
            visit(Found { position: key.value().1, newest, bytes })
        })
    }

    /// Visits the values below a position, newest first, for as long as `visit` returns true.
    pub fn backwards(
        &self,
        shelf: &str,
        below: u64,
        mut visit: impl FnMut(Found) -> Result<bool>,
    ) -> Result<()> {
        for entry in self.0.range(span(shelf, 0..below))?.rev() {
            let (key, value) = entry?;
            let (newest, bytes) = value.value();
            if !visit(Found { position: key.value().1, newest, bytes })? {
                break;
            }
        }
        Ok(())
    }
}
