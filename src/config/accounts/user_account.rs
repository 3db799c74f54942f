//! The account that a caller has, and whether a signed token was given to it.

use jiff::Timestamp;
use serde_json::json;

use super::roster::ListedUser;
use crate::secret::hash_key;
use crate::store::AccountNumber;

/// Numbers from here on are never recorded.
const FIRST_TEMPORARY: u32 = 1 << 31;

/// With a user's name, this identifies an account. The default is that of callers with no name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct UserAccount {
    pub number: AccountNumber,
    /// The first whole second after the name last passed from one account to another.
    pub(super) since: Timestamp,
}

impl UserAccount {
    /// The default: number zero, of a name that has never changed hands.
    pub const ORIGINAL: Self = Self { number: AccountNumber::ZERO, since: Timestamp::UNIX_EPOCH };

    /// For a user whose real account cannot be told. It owns nothing that is stored.
    pub(super) fn temporary(user: &ListedUser) -> Self {
        // Made from their credentials, so that two such users of one name are still kept apart.
        let digest = hash_key(&json!(user.credentials).to_string());
        let bits = u32::from_str_radix(&digest[..8], 16).unwrap_or_default();
        Self { number: AccountNumber(FIRST_TEMPORARY | bits), since: Timestamp::default() }
    }

    pub fn is_temporary(self) -> bool {
        self.number.0 >= FIRST_TEMPORARY
    }

    /// The time to put in a token that is issued `now`.
    ///
    /// Tokens are tied to an account by time and not by number, because replicas that have seen
    /// different histories number their accounts differently.
    pub fn issue_time(self, now: Timestamp) -> Timestamp {
        now.max(self.since)
    }

    /// Whether a token for the user's name is this account's, by its issue time in Unix seconds.
    pub fn owns_token(self, issued: i64) -> bool {
        issued >= self.since.as_second()
    }
}
