//! Exponential backoff with jitter, for every retry loop.

use std::time::Duration;

/// The largest part of a delay that jitter takes off.
const JITTER: f64 = 0.25;

/// The delays between attempts: each doubles the one before, up to a maximum.
///
/// Jitter keeps servers that failed together from retrying together. It only ever shortens a
/// delay, so the maximum holds.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    max: Duration,
    /// The next delay, before jitter.
    next: Duration,
    /// Its own generator, so that the delays follow from this value alone.
    random: fastrand::Rng,
}

impl Backoff {
    pub fn new(first: Duration, max: Duration) -> Self {
        Self { first, max, next: first, random: fastrand::Rng::new() }
    }

    /// Counts a failure, and returns how long to wait before the next attempt.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.next;
        self.next = delay.saturating_mul(2).min(self.max);
        delay.mul_f64(1.0 - JITTER * self.random.f64())
    }

    /// Starts again from the first delay, after a success.
    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn backoff(seed: u64) -> Backoff {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));
        Backoff { random: fastrand::Rng::with_seed(seed), ..backoff }
    }

    #[test]
    fn delays_double_up_to_the_maximum_and_start_again_after_a_reset() {
        for seed in 0..100 {
            let mut backoff = backoff(seed);
            for _ in 0..2 {
                for seconds in [1.0, 2.0, 4.0, 8.0, 10.0, 10.0] {
                    let delay = backoff.next_delay().as_secs_f64();
                    assert!((0.75 * seconds..=seconds).contains(&delay), "seed {seed}: {delay}");
                }
                backoff.reset();
            }
        }
    }

    #[test]
    fn loops_that_fail_together_do_not_retry_together() {
        let delays: HashSet<_> = (0..100).map(|seed| backoff(seed).next_delay()).collect();
        assert_eq!(delays.len(), 100);
    }
}
