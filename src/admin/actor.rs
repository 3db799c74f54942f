//! The authenticated caller of the API or the console.

use std::fmt;
use std::sync::Arc;

use super::error::{HttpResult, forbidden};
use crate::capacity::Holder;
use crate::config::UserAccount;
use crate::table::Principal;

#[derive(Clone)]
pub struct Actor {
    /// `None` for the operator, who came by the state folder's socket or by the sign-in link.
    pub user: Option<Arc<str>>,
    pub account: UserAccount,
    pub is_admin: bool,
    /// The name of the key that they came with, if they did.
    pub key: Option<Arc<str>>,
    pub roles: Vec<String>,
}

impl Actor {
    pub const OPERATOR: Self = Self {
        user: None,
        account: UserAccount::ORIGINAL,
        is_admin: true,
        key: None,
        roles: Vec::new(),
    };

    pub fn new(principal: &Principal, is_admin: bool) -> Self {
        let Principal { user, account, key, roles, .. } = principal;
        Self {
            user: user.clone(),
            account: *account,
            is_admin,
            key: key.clone(),
            roles: roles.clone(),
        }
    }

    pub fn is_operator(&self) -> bool {
        self.user.is_none()
    }

    pub fn is_user(&self, name: &str) -> bool {
        self.user.as_deref() == Some(name)
    }

    /// The only user whose data they may see. `None` for an admin, who may see everybody's.
    pub fn restricted_to(&self) -> Option<&str> {
        if self.is_admin { None } else { self.user.as_deref() }
    }

    /// `None` for the operator.
    pub fn account_id(&self) -> Option<String> {
        self.user.as_deref().map(|user| self.account.number.id(user))
    }

    /// Whose share of the gateway's capacity their requests take.
    pub fn holder(&self) -> Holder {
        Holder::Caller(self.account_id().map(Arc::from))
    }

    /// The id of the only account whose requests they may see. `None` for an admin.
    pub fn restricted_to_account(&self) -> Option<String> {
        if self.is_admin { None } else { self.account_id() }
    }

    pub fn require_admin(&self) -> HttpResult<()> {
        if self.is_admin { Ok(()) } else { Err(forbidden("Only an admin may do this")) }
    }

    pub fn require_admin_or_user(&self, name: &str) -> HttpResult<()> {
        if self.is_user(name) { Ok(()) } else { self.require_admin() }
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.user.as_deref().unwrap_or("the operator"))
    }
}
