//! Where the control loop should look again.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// A server's name, and the one user whom its change concerns. `None` if that may be anybody.
pub type Change = (Arc<str>, Option<Arc<str>>);

/// The servers whose state or catalog has changed since the loop last asked.
#[derive(Default)]
pub struct Changes {
    unseen: Mutex<BTreeSet<Change>>,
    pub wake_loop: Arc<Notify>,
}

impl Changes {
    pub fn add(&self, change: Change) {
        self.unseen.lock().insert(change);
        self.wake_loop.notify_one();
    }

    pub fn take(&self) -> BTreeSet<Change> {
        std::mem::take(&mut self.unseen.lock())
    }
}
