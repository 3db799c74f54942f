//! Rate limits, by the generic cell rate algorithm (GCRA).
//!
//! The only state is one instant for each key, so it stays valid when a reload changes the rate.

use std::collections::HashMap;
use std::hash::Hash;
use std::num::NonZeroU32;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const MAX_KEYS: usize = 65_536;

pub struct RateLimiter<K> {
    /// For each key, when its whole allowance will be available again.
    refilled_at: Mutex<HashMap<K, Instant>>,
}

impl<K> Default for RateLimiter<K> {
    fn default() -> Self {
        Self { refilled_at: Mutex::default() }
    }
}

impl<K: Hash + Eq> RateLimiter<K> {
    /// Takes one of `calls` per `period`, or says how long it is until one is free.
    pub fn take(&self, key: K, calls: NonZeroU32, period: Duration) -> Result<(), Duration> {
        let now = Instant::now();
        let mut keys = self.refilled_at.lock();
        if keys.len() >= MAX_KEYS {
            forget_least_used_half(&mut keys);
        }
        let refilled_at = keys.entry(key).or_insert(now);
        // An allowance that is used up refills in one period, also if the period was longer before.
        let latest = now + period;
        let after_this_call = (*refilled_at).clamp(now, latest) + period / calls.get();
        if after_this_call > latest {
            *refilled_at = (*refilled_at).min(latest);
            return Err(after_this_call - latest);
        }
        *refilled_at = after_this_call;
        Ok(())
    }

    /// How long it is until the key's whole allowance is available again.
    pub fn time_to_refill(&self, key: &K) -> Duration {
        let refilled_at = self.refilled_at.lock().get(key).copied();
        refilled_at.map(|at| at.saturating_duration_since(Instant::now())).unwrap_or_default()
    }

    /// Takes over a count that was made elsewhere.
    pub fn set_time_to_refill(&self, key: K, time: Duration) {
        let mut keys = self.refilled_at.lock();
        if keys.len() >= MAX_KEYS {
            forget_least_used_half(&mut keys);
        }
        keys.insert(key, Instant::now() + time);
    }

    /// Undoes one `take`.
    pub fn give_back(&self, key: &K, calls: NonZeroU32, period: Duration) {
        if let Some(refilled_at) = self.refilled_at.lock().get_mut(key)
            && let Some(earlier) = refilled_at.checked_sub(period / calls.get())
        {
            *refilled_at = earlier;
        }
    }
}

fn forget_least_used_half<K>(keys: &mut HashMap<K, Instant>) {
    let mut instants: Vec<_> = keys.values().copied().collect();
    let (_, &mut median, _) = instants.select_nth_unstable(MAX_KEYS / 2);
    keys.retain(|_, refilled_at| *refilled_at > median);
}
