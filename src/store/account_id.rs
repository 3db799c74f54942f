//! The name under which an account's sign-ins, catalogs and requests are stored.

use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

/// Stands between the name and the number in an account's id. No user's name may hold it.
pub const ACCOUNT_ID_SEPARATOR: char = '\0';

/// Tells apart the accounts that have had one name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AccountNumber(pub u32);

impl AccountNumber {
    /// Its id is the bare name, under which release 0.1.0 stored everything.
    pub const ZERO: Self = Self(0);

    /// The id of this account of `user`.
    pub fn id(self, user: &str) -> String {
        if self == Self::ZERO { user.into() } else { format!("{user}{ACCOUNT_ID_SEPARATOR}{self}") }
    }
}

/// The user's name and the account's number.
pub fn split_account_id(id: &str) -> (&str, AccountNumber) {
    match id.split_once(ACCOUNT_ID_SEPARATOR) {
        Some((user, number)) => (user, AccountNumber(number.parse().unwrap_or_default())),
        None => (id, AccountNumber::ZERO),
    }
}

impl fmt::Display for AccountNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Hash for AccountNumber {
    /// Writes nothing for zero, so that the fingerprints of release 0.1.0 stay the same.
    fn hash<H: Hasher>(&self, state: &mut H) {
        if *self != Self::ZERO {
            self.0.hash(state);
        }
    }
}
