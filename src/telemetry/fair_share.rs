//! Shares a queue that is emptied all at once, so that one flood leaves room for the others.

use std::collections::HashMap;

/// The first half of the queue is for anybody, and costs no lookup. In the second half, a sender
/// may add no more than they leave free. Make a new one whenever the queue is emptied.
#[derive(Default)]
pub struct FairShares {
    /// The bytes of each sender in the second half.
    added: HashMap<Box<str>, usize>,
}

/// How full a queue is, in bytes.
#[derive(Clone, Copy)]
pub struct Fill {
    pub used: usize,
    pub limit: usize,
}

impl FairShares {
    /// Whether `sender` may add `size` bytes, which are then counted.
    pub fn admit(&mut self, sender: &str, size: usize, Fill { used, limit }: Fill) -> bool {
        if used + size <= limit / 2 {
            return true;
        }
        let added = self.added.get(sender).unwrap_or(&0) + size;
        let fits = added <= limit.saturating_sub(used + size);
        if fits {
            self.added.insert(sender.into(), added);
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flood_leaves_half_of_what_it_found_past_the_middle() {
        let mut shares = FairShares::default();
        let mut fill = Fill { used: 0, limit: 1600 };
        for (sender, expected) in [("ann", 1200), ("bob", 1400), ("ann", 1400), ("eve", 1500)] {
            while shares.admit(sender, 1, fill) {
                fill.used += 1;
            }
            assert_eq!(fill.used, expected);
        }
    }
}
