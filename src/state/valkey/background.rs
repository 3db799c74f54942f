//! What keeps a mirror going: polling, reconnecting, and saving its witness.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::mirror::Mirror;
use crate::store::StateFolder;
use crate::util::Backoff;

/// How long another replica's change takes to arrive unasked.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(1);
const BULK_PING_INTERVAL: Duration = Duration::from_secs(20);
const MIN_SAVE_INTERVAL: Duration = Duration::from_secs(1);

impl Mirror {
    /// Blocks for the first attempt, and then follows the store until the process ends.
    pub fn start(self: &Arc<Self>) {
        let first = self.clone();
        self.runtime.wait_for(self.runtime.spawn(async move { first.poll().await })).ok();
        self.runtime.spawn(self.clone().keep_polling());
        let mirror = self.clone();
        self.runtime.spawn(async move {
            loop {
                sleep(BULK_PING_INTERVAL).await;
                mirror.link.ping_bulk().await;
            }
        });
    }

    async fn keep_polling(self: Arc<Self>) {
        let mut backoff = Backoff::new(POLL_INTERVAL / 2, MAX_RECONNECT_DELAY);
        loop {
            if self.poll().await.is_ok() {
                backoff.reset();
                sleep(POLL_INTERVAL).await;
            } else {
                sleep(backoff.next_delay()).await;
            }
        }
    }

    /// Keeps the folder's witness current, so that a loss is noticed after a restart too.
    pub async fn keep_saving_witness(self: Arc<Self>, folder: StateFolder) {
        let mut changes = self.witness.subscribe();
        loop {
            let (mirror, folder) = (self.clone(), folder.clone());
            tokio::task::spawn_blocking(move || mirror.save_witness(&folder)).await.ok();
            sleep(MIN_SAVE_INTERVAL).await;
            changes.changed().await.ok();
        }
    }

    /// Blocks.
    pub fn save_witness(&self, folder: &StateFolder) {
        let _saving = self.saving.lock();
        let witness = self.witness.borrow().clone();
        if let Err(error) = witness.write(folder) {
            tracing::debug!("cannot note the shared state's epoch in the state folder: {error}");
        }
    }
}
