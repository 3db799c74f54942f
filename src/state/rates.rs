//! Rate counters: the fleet's while Valkey answers, and otherwise this process's own.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use super::handle::State;
use super::valkey::{RateKey, SharedRates};
use crate::policy::RateLimiter;

pub struct RateCounters {
    local: Arc<RateLimiter<RateKey>>,
    shared: Option<SharedRates>,
}

impl RateCounters {
    /// Replicas share the counters that have one `name`.
    pub fn new(state: &State, name: &'static str) -> Self {
        let local = Arc::<RateLimiter<_>>::default();
        let shared = state.mirror().map(|mirror| SharedRates::start(mirror, name, local.clone()));
        Self { local, shared }
    }

    /// Takes one of `calls` per `period`, or says how long it is until one is free.
    pub async fn take(
        &self,
        key: RateKey,
        calls: NonZeroU32,
        period: Duration,
    ) -> Result<(), Duration> {
        if let Some(shared) = &self.shared
            && let Some(verdict) = shared.take(key.clone(), calls, period).await
        {
            return verdict;
        }
        self.local.take(key, calls, period)
    }
}
