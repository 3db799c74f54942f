//! What search works out once for a table's entries, which later tables may share.

use std::sync::{Arc, OnceLock, Weak};

use super::embeddings::{TextKey, text_of};
use super::postings::Postings;
use crate::table::{Entry, Table};

/// Each part is built at its first use, which is large work.
#[derive(Default)]
pub struct Index {
    /// Weak, so that an index does not keep an old table's backends.
    entries: Weak<Vec<Entry>>,
    postings: OnceLock<Postings>,
    text_keys: OnceLock<Vec<Option<TextKey>>>,
}

impl Index {
    pub fn new(table: &Arc<Table>) -> Self {
        Self { entries: Arc::downgrade(&table.entries), ..Self::default() }
    }

    pub fn is_of(&self, table: &Arc<Table>) -> bool {
        self.entries.as_ptr() == Arc::as_ptr(&table.entries)
    }

    pub fn has_postings(&self) -> bool {
        self.postings.get().is_some()
    }

    pub fn postings(&self, table: &Table) -> &Postings {
        self.postings.get_or_init(|| Postings::new(&table.entries))
    }

    /// For each entry that a search can find, the key of its embedding.
    pub fn text_keys(&self, table: &Table) -> &[Option<TextKey>] {
        self.text_keys.get_or_init(|| {
            let entries = table.entries.iter();
            entries
                .map(|entry| entry.is_searchable().then(|| TextKey::of(&text_of(entry))))
                .collect()
        })
    }
}
