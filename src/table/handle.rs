//! Where the control loop and the request path meet.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::credential::Credential;
use super::principal::Principal;
use super::snapshot::Table;

/// The loop makes a user's upstreams in its next pass, but may be busy with a reload.
const UPSTREAMS_TIMEOUT: Duration = Duration::from_secs(5);

/// Holds the current table. Reading it takes no lock.
pub struct TableHandle {
    table: ArcSwap<Table>,
    published: watch::Sender<()>,
    /// For those who wait long, so that one user's arrival does not wake all the others.
    published_by_user: Mutex<HashMap<Option<Arc<str>>, watch::Sender<()>>>,
}

impl TableHandle {
    pub fn new(table: Table) -> Self {
        Self {
            table: ArcSwap::from_pointee(table),
            published: watch::Sender::default(),
            published_by_user: Mutex::default(),
        }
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
        self.swap(table);
        let mut by_user = self.published_by_user.lock();
        by_user.retain(|_, sender| !sender.is_closed());
        let senders: Vec<_> = by_user.values().cloned().collect();
        // Every call takes this lock, and waking takes long.
        drop(by_user);
        for sender in senders {
            sender.send_replace(());
        }
    }

    /// Like [`TableHandle::publish`], for a change that concerns only `users`.
    pub fn publish_to<'a>(&self, users: impl Iterator<Item = &'a Arc<str>>, table: Option<Table>) {
        self.swap(table);
        for user in users {
            let sender = self.published_by_user.lock().get(&Some(user.clone())).cloned();
            if let Some(sender) = sender {
                sender.send_replace(());
            }
        }
    }

    fn swap(&self, table: Option<Table>) {
        if let Some(table) = table {
            let table = Arc::new(table);
            let old = self.table.swap(table.clone());
            if !Arc::ptr_eq(&old.entries, &table.entries) {
                old.stop_caching_lists();
            }
        }
        self.published.send_replace(());
    }

    /// A receiver that changes whenever anything is published.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.published.subscribe()
    }

    /// A receiver that changes whenever something is published that may concern `who`, whom
    /// `credential` stands for in `table`. Subscribe again in each new table, where a key may be
    /// another user's.
    pub fn subscribe_as(
        &self,
        credential: &Credential,
        who: &Principal,
        table: &Arc<Table>,
    ) -> watch::Receiver<()> {
        let mut published =
            self.published_by_user.lock().entry(who.user.clone()).or_default().subscribe();
        if !self.is_current(table) || credential.has_ended() {
            published.mark_changed();
        }
        published
    }
}
