//! Whose instance makes room when a server has as many as it may.
//!
//! Nobody has a fixed quota. Whoever has the most gives way, so one user alone may have them all,
//! and users who all want more end up with equal shares.

use std::cmp::Reverse;

use tokio::time::Instant;

/// In the order in which one user's instances are given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Idle,
    /// It has subscriptions, and no call.
    Subscribed,
    Calling,
}

/// An instance that could make room.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub activity: Activity,
    pub last_used: Instant,
    /// How many instances its user has.
    pub held: usize,
    /// It belongs to the user who needs the room.
    pub is_own: bool,
}

/// The user who needs the room.
pub struct Claim {
    /// How many instances they have.
    pub held: usize,
    /// How many all users together may have.
    pub limit: usize,
    /// Their new instance may run while the old one finishes its calls.
    pub may_overlap: bool,
}

impl Claim {
    pub fn choose<T>(&self, candidates: impl Iterator<Item = (Candidate, T)>) -> Option<T> {
        let allowed = candidates.filter(|(candidate, _)| self.may_take(candidate));
        let (_, chosen) = allowed.max_by_key(|(candidate, _)| {
            let Candidate { activity, last_used, held, is_own } = *candidate;
            // The user's own count includes the instance that they are about to get.
            (held + usize::from(is_own), is_own, Reverse(activity), Reverse(last_used))
        })?;
        Some(chosen)
    }

    fn may_take(&self, candidate: &Candidate) -> bool {
        if candidate.is_own {
            return candidate.activity == Activity::Idle;
        }
        // If so, its user could not take it back by the same rule.
        let is_over_share = candidate.held > self.held + 1;
        match candidate.activity {
            Activity::Idle => candidate.held > self.held,
            Activity::Subscribed => is_over_share || self.held == 0,
            Activity::Calling => self.may_overlap && (is_over_share || self.limit == 1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Activity::*;
    use super::*;

    /// Which user gives up an instance, and what that was doing, when user 0 needs one.
    fn victim(users: &[&[Activity]]) -> Option<(usize, Activity)> {
        let last_used = Instant::now();
        let candidates = users.iter().enumerate().flat_map(|(user, all)| {
            all.iter().map(move |&activity| {
                let is_own = user == 0;
                (Candidate { activity, last_used, held: all.len(), is_own }, (user, activity))
            })
        });
        let limit = users.iter().map(|all| all.len()).sum();
        Claim { held: users[0].len(), limit, may_overlap: true }.choose(candidates)
    }

    #[test]
    fn a_newcomer_gets_in_whatever_a_lone_user_does() {
        for activity in [Idle, Subscribed, Calling] {
            for limit in 1..5 {
                assert_eq!(victim(&[&[], &vec![activity; limit]]), Some((1, activity)));
            }
        }
    }

    #[test]
    fn whoever_has_the_most_gives_way_with_what_they_use_least() {
        assert_eq!(victim(&[&[], &[Idle], &[Calling, Subscribed]]), Some((2, Subscribed)));
        assert_eq!(victim(&[&[Idle], &[Calling, Idle, Calling]]), Some((1, Idle)));
        assert_eq!(victim(&[&[Idle], &[Idle, Idle]]), Some((0, Idle)));
    }

    #[test]
    fn a_user_who_has_their_share_takes_nothing_from_others() {
        assert_eq!(victim(&[&[Subscribed, Calling], &[Idle, Idle]]), None);
        assert_eq!(victim(&[&[Calling], &[Subscribed, Calling]]), None);
        assert_eq!(victim(&[&[], &[Calling], &[Calling]]), None);
    }
}
