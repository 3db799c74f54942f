//! On whose behalf a server is used.

use std::sync::Arc;

use crate::capacity::Holder;
use crate::config::{Accounts, UserAccount};

/// The default is the callers with no name, who count as one user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    pub user: Option<Arc<str>>,
    pub account: UserAccount,
    pub session: Option<u64>,
}

impl Owner {
    /// Whose share of the gateway's capacity their instances take.
    pub fn holder(&self) -> Holder {
        Holder::Caller(self.account_id().map(Arc::from))
    }

    pub(super) fn without_session(&self) -> Self {
        Self { session: None, ..self.clone() }
    }

    /// What the user's data is stored under.
    pub(super) fn account_id(&self) -> Option<String> {
        self.user.as_ref().map(|user| self.account.number.id(user))
    }

    /// What their own catalog is kept under. No user has the empty name.
    pub(super) fn catalog_name(&self) -> Arc<str> {
        self.user.clone().unwrap_or_default()
    }

    /// What marks a stored catalog as theirs.
    pub(super) fn catalog_account_id(&self) -> String {
        self.account_id().unwrap_or_default()
    }

    pub(super) fn has_left(&self, accounts: &Accounts) -> bool {
        self.user.as_ref().is_some_and(|user| !accounts.is_in_use(user, self.account))
    }
}
