//! Which of a grant's refresh tokens may be used (RFC 9700, section 4.14.2).
//!
//! The tokens are numbered. Using the newest replaces it with the next. A replaced one still leads to
//! the newest for a few minutes, because real clients refresh twice at once, or lose an answer.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

const GRACE: SignedDuration = SignedDuration::from_mins(5);
/// Of the tokens that were replaced within `GRACE`.
const MAX_REMEMBERED: usize = 100;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rotation {
    pub newest: u64,
    /// When the tokens before the newest were replaced, the latest first.
    replaced_at: VecDeque<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub enum TokenAge {
    Newest,
    JustReplaced,
    /// Two parties must have had it, so one of them may be a thief.
    Spent,
}

impl Rotation {
    pub fn age_of(&self, number: u64, now: Timestamp) -> TokenAge {
        // A higher number means that the state folder was restored from a backup.
        if number >= self.newest {
            return TokenAge::Newest;
        }
        let position = usize::try_from(self.newest - number - 1).unwrap_or(usize::MAX);
        match self.replaced_at.get(position) {
            Some(&replaced) if now.duration_since(replaced) <= GRACE => TokenAge::JustReplaced,
            _ => TokenAge::Spent,
        }
    }

    /// Replaces the newest token, which has this number.
    pub fn advance(&mut self, number: u64, now: Timestamp) {
        let is_recent = |replaced: &&Timestamp| now.duration_since(**replaced) <= GRACE;
        let recent = self.replaced_at.iter().take_while(is_recent).count();
        self.replaced_at.truncate(recent.min(MAX_REMEMBERED - 1));
        self.replaced_at.push_front(now);
        self.newest = number + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn each_replaced_token_has_its_own_five_minutes() {
        let mut rotation = Rotation::default();
        rotation.advance(0, at(1000));
        rotation.advance(1, at(1200));
        let ages = |second| [0, 1, 2].map(|number| rotation.age_of(number, at(second)));
        use TokenAge::*;
        assert_eq!(ages(1300), [JustReplaced, JustReplaced, Newest]);
        assert_eq!(ages(1301), [Spent, JustReplaced, Newest]);
        assert_eq!(ages(1501), [Spent, Spent, Newest]);
    }

    #[test]
    fn what_is_remembered_is_bounded() {
        let mut rotation = Rotation::default();
        for number in 0..1000 {
            rotation.advance(number, at(0));
        }
        assert_eq!(rotation.replaced_at.len(), MAX_REMEMBERED);
        assert_eq!(rotation.age_of(900, at(0)), TokenAge::JustReplaced);
        assert_eq!(rotation.age_of(899, at(0)), TokenAge::Spent);

        rotation.advance(1000, at(301));
        assert_eq!(rotation.replaced_at.len(), 1);
    }
}
