//! How much of what a server writes is kept, since each line is searched for secrets and stored.

use std::time::Duration;

use tokio::time::Instant;

use crate::util::Allowance;

const COST_PER_LINE: Duration = Duration::from_micros(500);
const COST_PER_KIB: Duration = Duration::from_micros(500);
const BURST: Duration = Duration::from_secs(10);
/// Lines are skipped for this long at a time, so that those which are kept make sense together.
const SKIP_DURATION: Duration = Duration::from_secs(1);

pub struct LogLimit {
    allowance: Allowance,
    skip_until: Instant,
    skipped: u64,
}

impl LogLimit {
    pub fn new() -> Self {
        Self { allowance: Allowance::new(BURST), skip_until: Instant::now(), skipped: 0 }
    }

    /// `None` if the line is to be skipped. Otherwise, how many have been skipped just before it.
    pub fn admit(&mut self, length: usize) -> Option<u64> {
        let now = Instant::now();
        if now >= self.skip_until && self.allowance.is_overdrawn() {
            self.skip_until = now + SKIP_DURATION;
        }
        if now < self.skip_until {
            self.skipped += 1;
            return None;
        }
        self.allowance.spend(COST_PER_LINE + COST_PER_KIB * (length >> 10) as u32);
        Some(std::mem::take(&mut self.skipped))
    }
}
