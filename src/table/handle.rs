//! Where the control loop and the request path meet.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::watch;

use super::snapshot::Table;

/// Holds the current table. Reading it takes no lock.
pub struct TableHandle {
    table: ArcSwap<Table>,
    published: watch::Sender<()>,
}

impl TableHandle {
    pub fn new(table: Table) -> Self {
        Self { table: ArcSwap::from_pointee(table), published: watch::Sender::default() }
    }

    pub fn load(&self) -> Arc<Table> {
        self.table.load_full()
    }

    pub fn is_current(&self, table: &Arc<Table>) -> bool {
        Arc::ptr_eq(&self.table.load(), table)
    }

    /// Swaps the table and wakes the subscribers. `None` only wakes them, since a server that they
    /// wait for can change its state without changing the table.
    pub fn publish(&self, table: Option<Table>) {
        if let Some(table) = table {
            self.table.store(Arc::new(table));
        }
        self.published.send_replace(());
    }

    /// A receiver that changes at every [`TableHandle::publish`].
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.published.subscribe()
    }
}
