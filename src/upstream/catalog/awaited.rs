//! Which fetches a caller's lists should wait for.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::own::Lister;

/// Everybody waits for the shared catalog, and only its user for that of a user's own instance.
///
/// Throughout, a `lister` of `None` is the instance that fetches the shared one.
#[derive(Default)]
pub(super) struct AwaitedFetches {
    shared: Fetches,
    by_user: HashMap<Arc<str>, Fetches>,
}

#[derive(Default)]
struct Fetches {
    by_instance: HashMap<Option<u64>, Requests>,
    /// The version of the catalogs when one last ended.
    version: u64,
}

/// When an instance's fetches were first asked for.
#[derive(Default)]
struct Requests {
    running: Option<Instant>,
    /// One that has not begun. Its instance may still be starting.
    next: Option<Instant>,
}

#[derive(Clone, Copy)]
pub enum FetchEvent {
    /// Lists that are asked for from now on are to wait for a fetch that begins after this.
    Requested,
    Began,
    Ended,
    /// Nobody is to wait any longer.
    GivenUp,
}

impl AwaitedFetches {
    /// Once an awaited fetch has ended, callers go on to wait for a table that has `version`.
    pub fn record(&mut self, event: FetchEvent, lister: Option<&Lister>, version: u64) {
        let fetches = match lister {
            Some(lister) => self.by_user.entry(lister.user.clone()).or_default(),
            None => &mut self.shared,
        };
        let instance = lister.map(|lister| lister.instance);
        let Requests { running, next } = fetches.by_instance.entry(instance).or_default();
        match event {
            FetchEvent::Requested => *next = next.or(Some(Instant::now())),
            FetchEvent::Began => *running = next.take().or(*running),
            FetchEvent::Ended => {
                if running.take().is_some() {
                    fetches.version = version;
                }
            }
            FetchEvent::GivenUp => (*running, *next) = (None, None),
        }
        if running.or(*next).is_none() {
            fetches.by_instance.remove(&instance);
        }
    }

    /// Returns whether the instance's fetch was awaited.
    pub fn forget(&mut self, lister: &Lister) -> bool {
        let Some(fetches) = self.by_user.get_mut(&lister.user) else { return false };
        let was_awaited = fetches.by_instance.remove(&Some(lister.instance)).is_some();
        if fetches.by_instance.is_empty() {
            self.by_user.remove(&lister.user);
        }
        was_awaited
    }

    /// Since when there is something to wait for, for a user whose table has `seen_version`.
    /// Fetches that were requested after `asked_at` do not count, or a flood would never let go.
    pub fn since(&self, user: &str, seen_version: u64, asked_at: Instant) -> Option<Instant> {
        let since = |fetches: &Fetches| {
            if seen_version < fetches.version {
                // It has been fetched, and the next table will have it.
                Some(Instant::now())
            } else {
                let all = fetches.by_instance.values().flat_map(|both| [both.running, both.next]);
                all.flatten().filter(|&since| since <= asked_at).max()
            }
        };
        since(&self.shared).max(self.by_user.get(user).and_then(since))
    }
}
