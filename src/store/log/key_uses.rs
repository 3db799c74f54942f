//! When each API key was last used.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use redb::{ReadableTable, TableDefinition, WriteTransaction};

use super::blocks::RequestBlock;
use super::record::RequestStatus;

/// The time of the last use, by user and key name.
const KEYS: TableDefinition<(&str, &str), u64> = TableDefinition::new("keys");

/// The table's contents in memory. Clones share them, so any thread can ask without waiting for
/// the disk.
#[derive(Clone, Default)]
pub struct KeyUses {
    by_key: Arc<Mutex<HashMap<UserKey, LastUse>>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct UserKey {
    user: String,
    key: String,
}

impl UserKey {
    fn new(user: &str, key: &str) -> Self {
        Self { user: user.into(), key: key.into() }
    }
}

#[derive(Default)]
struct LastUse {
    time: u64,
    /// What the table holds. It is behind `time` until the next save.
    saved_time: u64,
}

impl KeyUses {
    pub fn last_used(&self, user: &str, key: &str) -> Option<u64> {
        self.by_key.lock().get(&UserKey::new(user, key)).map(|last_use| last_use.time)
    }

    /// Replaces what is in memory with the table's contents.
    pub(super) fn load(&self, transaction: &WriteTransaction) -> Result<()> {
        let mut loaded = HashMap::new();
        for row in transaction.open_table(KEYS)?.iter()? {
            let (names, time) = row?;
            let (user, key) = names.value();
            let time = time.value();
            loaded.insert(UserKey::new(user, key), LastUse { time, saved_time: time });
        }
        *self.by_key.lock() = loaded;
        Ok(())
    }

    /// Counts the block's requests as uses of their keys, except the unauthorized ones.
    pub(super) fn add_block(&self, block: &RequestBlock) {
        // One time for each set of labels first, so that the map is not searched for every request.
        let mut last_times = vec![None; block.labels.len()];
        for request in &block.requests {
            if request.outcome.status != RequestStatus::Unauthorized {
                last_times[request.labels_index] = Some(request.outcome.time);
            }
        }
        let mut by_key = self.by_key.lock();
        for (labels, time) in block.labels.iter().zip(last_times) {
            if let Some(time) = time
                && !labels.key.is_empty()
            {
                let last_use = by_key.entry(UserKey::new(labels.user, labels.key)).or_default();
                last_use.time = last_use.time.max(time);
            }
        }
    }

    /// Writes the times that have changed.
    pub(super) fn save(&self, transaction: &WriteTransaction) -> Result<()> {
        // Copied out first, so that the lock is not held while the database works.
        let mut unsaved = Vec::new();
        for (user_key, last_use) in self.by_key.lock().iter_mut() {
            if last_use.saved_time < last_use.time {
                last_use.saved_time = last_use.time;
                unsaved.push((user_key.clone(), last_use.time));
            }
        }
        let mut table = transaction.open_table(KEYS)?;
        for (UserKey { user, key }, time) in unsaved {
            table.insert((user.as_str(), key.as_str()), time)?;
        }
        Ok(())
    }
}
