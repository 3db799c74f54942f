//! Where the control loop and the request path meet.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::credential::Credential;
use super::snapshot::Table;

/// The loop makes a user's upstreams in its next pass, but may be busy with a reload.
const UPSTREAMS_TIMEOUT: Duration = Duration::from_secs(5);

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

    /// The first table that has all upstreams of the credential's user. They are made when the user
    /// first shows up, and start nothing by themselves.
    pub async fn load_for(&self, credential: &Credential) -> Arc<Table> {
        let mut published = self.subscribe();
        let deadline = Instant::now() + UPSTREAMS_TIMEOUT;
        loop {
            let table = self.load();
            let must_wait = table.principal(credential).is_ok_and(|who| who.awaits_upstreams);
            if !must_wait || timeout_at(deadline, published.changed()).await.is_err() {
                return table;
            }
        }
    }

    pub fn is_current(&self, table: &Arc<Table>) -> bool {
        Arc::ptr_eq(&self.table.load(), table)
    }

    /// Swaps the table and wakes the subscribers. `None` only wakes them, since a server that they
    /// wait for can change its state without changing the table.
    pub fn publish(&self, table: Option<Table>) {
        if let Some(table) = table {
            self.table.swap(Arc::new(table)).stop_caching_lists();
        }
        self.published.send_replace(());
    }

    /// A receiver that changes at every [`TableHandle::publish`].
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.published.subscribe()
    }
}
