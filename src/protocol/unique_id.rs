//! Ids that do not repeat, even after a restart.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

/// A counter that starts at the time in microseconds, because a session outlives a restart and
/// must not see an id twice.
pub fn unique_id() -> u64 {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        AtomicU64::new(now.as_micros() as u64)
    });
    NEXT.fetch_add(1, Ordering::Relaxed)
}
