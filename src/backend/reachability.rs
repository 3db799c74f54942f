//! Whether the last call got through to an API. Nothing is sent just to find that out.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::protocol::{CallError, Culprit};

/// The tools of one API share it, so that any call which gets through clears it.
#[derive(Default)]
pub struct Reachability {
    /// Spares the usual call the lock.
    is_down: AtomicBool,
    error: Mutex<Option<String>>,
}

impl Reachability {
    /// `failure` must hold no secret.
    pub fn record(&self, failure: Option<&CallError>) {
        match failure {
            Some(error) if is_outage(error) => self.set(Some(error.message.clone())),
            // Such as bad arguments or a missing sign-in, which tell nothing of the API.
            Some(error) if !error.sent => {}
            _ if self.is_down.load(Relaxed) => self.set(None),
            _ => {}
        }
    }

    /// Why the last call did not get through, if it did not.
    pub fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    fn set(&self, error: Option<String>) {
        let mut last = self.error.lock();
        self.is_down.store(error.is_some(), Relaxed);
        *last = error;
    }
}

/// A proxy in front of a stopped API answers 502 or 503.
fn is_outage(error: &CallError) -> bool {
    match error.status {
        Some(status) => matches!(status, 502 | 503),
        None => error.culprit == Culprit::Upstream && !error.sent,
    }
}
