//! Who can call a server. With one user, it needs only one process.

use super::owner::Owner;
use crate::config::{Callers, Desired};

/// This only decides which processes are kept running. Whatever it says, a process that has served
/// one user never serves another.
#[derive(Clone, Debug, PartialEq)]
pub enum Audience {
    /// Remora serves stdio or runs a command, so there will never be a second caller.
    Operator,
    Nobody,
    One(Owner),
    Many,
}

impl Audience {
    /// In a daemon.
    pub fn of(server: &str, desired: &Desired) -> Self {
        match desired.callers_of(server) {
            Callers::Nobody => Self::Nobody,
            Callers::Anonymous => Self::One(Owner::default()),
            Callers::User(user) => Self::One(Owner {
                user: Some(user.into()),
                account: desired.accounts.of(user),
                session: None,
            }),
            Callers::Several => Self::Many,
        }
    }

    /// Whom a single process would serve. `None` if one is not enough.
    pub(super) fn sole_owner(&self) -> Option<Owner> {
        match self {
            Self::One(owner) => Some(owner.clone()),
            // An open gateway's callers have no name either, and need no rule.
            Self::Operator | Self::Nobody => Some(Owner::default()),
            Self::Many => None,
        }
    }

    /// Whether nobody else can call.
    pub(super) fn is_only(&self, owner: &Owner) -> bool {
        match self {
            Self::Operator | Self::Nobody => true,
            Self::One(sole_owner) => sole_owner == owner,
            Self::Many => false,
        }
    }
}
