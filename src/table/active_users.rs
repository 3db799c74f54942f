//! The users who have shown up. Only they get upstreams of the servers that run once for each user.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// A table adds a user when it makes their principal, and the control loop acts on that.
pub struct ActiveUsers {
    state: Mutex<State>,
    wake_loop: Arc<Notify>,
}

#[derive(Default)]
struct State {
    all: BTreeSet<Arc<str>>,
    /// Those whom the loop has not been given yet.
    new: Vec<Arc<str>>,
}

impl ActiveUsers {
    pub fn new(wake_loop: Arc<Notify>) -> Self {
        Self { state: Mutex::default(), wake_loop }
    }

    pub(super) fn add(&self, user: &str) {
        let mut state = self.state.lock();
        if state.all.insert(user.into()) {
            state.new.push(user.into());
            self.wake_loop.notify_one();
        }
    }

    pub fn take_new(&self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.state.lock().new)
    }

    /// Forgets those for whom `is_listed` is false, and returns the rest.
    pub fn retain(&self, is_listed: impl Fn(&str) -> bool) -> Vec<Arc<str>> {
        let all = &mut self.state.lock().all;
        all.retain(|user| is_listed(user));
        all.iter().cloned().collect()
    }
}
