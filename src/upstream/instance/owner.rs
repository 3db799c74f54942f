//! On whose behalf a server is used.

use std::sync::Arc;

use crate::config::{Accounts, UserAccount};

/// The default is the callers with no name, who count as one user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    pub user: Option<Arc<str>>,
    pub account: UserAccount,
    pub session: Option<u64>,
}

impl Owner {
    /// What the user's data is stored under.
    pub(super) fn account_id(&self) -> Option<String> {
        self.user.as_ref().map(|user| self.account.number.id(user))
    }

    pub(super) fn has_left(&self, accounts: &Accounts) -> bool {
        self.user.as_ref().is_some_and(|user| !accounts.is_in_use(user, self.account))
    }
}
