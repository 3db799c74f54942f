//! Runs a check with many seeds, and makes random text for it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

/// Runs `check` once for each seed, and names the seed that fails.
pub fn for_seeds(count: u64, check: impl Fn(&mut Rng)) {
    let factor = std::env::var("REMORA_FUZZ").map_or(1, |factor| factor.parse().unwrap());
    for seed in 0..count * factor {
        let passed = catch_unwind(AssertUnwindSafe(|| check(&mut Rng::with_seed(seed))));
        assert!(passed.is_ok(), "with seed {seed}");
    }
}

/// One of the `|`-separated choices.
pub fn pick<'a>(rng: &mut Rng, choices: &'a str) -> &'a str {
    rng.choice(choices.split('|').collect::<Vec<_>>()).unwrap()
}

/// Up to `max_pieces` of the `|`-separated choices in a row.
pub fn random_string(rng: &mut Rng, choices: &str, max_pieces: usize) -> String {
    (0..rng.usize(..=max_pieces)).map(|_| pick(rng, choices)).collect()
}
