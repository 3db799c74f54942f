//! What is stored of one account. The field names are the file's format.

use std::collections::{BTreeSet, HashSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::credential::Credential;
use super::roster::ListedUser;
use crate::store::AccountNumber;

/// Long enough for a dropped include to be noticed and reverted.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub number: AccountNumber,
    /// Whether its user's entry was in `managed.yaml`.
    pub managed: bool,
    /// Those that its user's entry last had.
    pub credentials: Vec<Credential>,
    /// When its user left the files.
    pub suspended: Option<Timestamp>,
    /// The names of the files that may hold its sign-ins, which do not say whose they are.
    pub sign_ins: BTreeSet<String>,
    /// Whether it is empty, and only keeps a deleted user's name from `roles_claim`.
    #[serde(default)]
    pub is_placeholder: bool,
    /// Whether this process has been serving it, and so would have seen its user leave.
    #[serde(skip)]
    pub is_live: bool,
}

impl Record {
    pub fn suspend(&mut self, now: Timestamp) {
        self.suspended = Some(now);
        self.is_live = false;
    }

    /// When it is to be erased, if it is suspended.
    pub fn expires(&self) -> Option<Timestamp> {
        Some(self.suspended?.checked_add(KEPT_FOR).unwrap_or(Timestamp::MAX))
    }

    pub fn shares_any<'a>(&self, credentials: impl IntoIterator<Item = &'a Credential>) -> bool {
        have_one_in_common(&self.credentials, credentials)
    }

    /// Whether `user` looks as its user did, where there is no key or password to compare: both
    /// have none, or a reference that finds nothing. That only counts if nobody was seen to leave.
    pub fn seems_unchanged(&self, user: &ListedUser) -> bool {
        if self.suspended.is_some() || self.managed != user.managed {
            return false;
        }
        let was_there = |new: &Credential| self.credentials.iter().any(|old| old.may_equal(new));
        (self.credentials.is_empty() && user.credentials.is_empty())
            || user.credentials.iter().any(was_there)
    }
}

pub fn have_one_in_common<'a, 'b>(
    these: impl IntoIterator<Item = &'a Credential>,
    those: impl IntoIterator<Item = &'b Credential>,
) -> bool {
    let values: HashSet<_> = these.into_iter().filter_map(Credential::value).collect();
    those.into_iter().filter_map(Credential::value).any(|value| values.contains(value))
}
