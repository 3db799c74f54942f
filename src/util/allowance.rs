//! A token bucket, for work that may come in bursts but not in floods.

use std::time::Duration;

use tokio::time::Instant;

/// Each piece of work costs some time, and the passing of time repays it. So work that costs a
/// tenth of a second can go on ten times a second, and faster until `burst` is used up.
pub struct Allowance {
    burst: Duration,
    /// When all that has been spent will have been repaid.
    repaid_at: Instant,
}

impl Allowance {
    pub fn new(burst: Duration) -> Self {
        Self { burst, repaid_at: Instant::now() }
    }

    pub fn spend(&mut self, cost: Duration) {
        self.repaid_at = self.repaid_at.max(Instant::now()) + cost;
    }

    /// Takes back part of what has been spent.
    pub fn refund(&mut self, cost: Duration) {
        self.repaid_at = self.repaid_at.checked_sub(cost).unwrap_or(self.repaid_at);
    }

    /// How long to wait before more work. Zero unless the burst is used up.
    pub fn overdraft(&self) -> Duration {
        (self.repaid_at - Instant::now()).saturating_sub(self.burst)
    }

    pub fn is_overdrawn(&self) -> bool {
        !self.overdraft().is_zero()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_long_rest_saves_up_one_burst_and_no_more() {
        let second = Duration::from_secs(1);
        let mut allowance = Allowance::new(3 * second);
        tokio::time::advance(60 * second).await;
        allowance.spend(3 * second);
        assert!(!allowance.is_overdrawn());
        allowance.spend(2 * second);
        assert_eq!(allowance.overdraft(), 2 * second);
        tokio::time::advance(2 * second).await;
        assert!(!allowance.is_overdrawn());
    }
}
