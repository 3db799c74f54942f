//! Everyone who may call, as a review names them.

use std::sync::Arc;

use crate::policy::ANONYMOUS;
use crate::table::{Credential, Principal, Table};

/// Whom a line of a review is about.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct AccountName {
    pub user: String,
    pub key: Option<String>,
}

pub struct Account {
    pub principal: Arc<Principal>,
    /// A key that may do just what its user may.
    pub follows_user: bool,
    /// An MCP key that also opens the admin API, where it can approve its calls and change rules.
    pub is_above_rules: bool,
}

impl Account {
    fn new(principal: Arc<Principal>) -> Self {
        Self { principal, follows_user: false, is_above_rules: false }
    }
}

/// Everyone who may call. `nobody` is a principal with no rights.
pub fn accounts(table: &Table, nobody: &Arc<Principal>) -> Vec<(AccountName, Account)> {
    let desired = &table.desired;
    let mut all = Vec::new();
    let mut add = |user: &str, key: Option<&str>, account| {
        all.push((AccountName { user: user.into(), key: key.map(String::from) }, account));
    };
    if let Ok(principal) = table.principal(&Credential::Nothing { is_local: true }) {
        add(ANONYMOUS, None, Account::new(principal));
    }
    if desired.settings.has_roles_claim() {
        for role in &desired.roles {
            let principal = table.principal_with_roles(None, std::slice::from_ref(&role.name));
            add(
                &format!("anyone whose token has the role {}", role.name),
                None,
                Account::new(principal),
            );
        }
    }
    for user in &desired.users {
        if let Ok(principal) = table.principal(&Credential::User(user.name.as_str().into())) {
            add(&user.name, None, Account::new(principal));
        }
        for key in &user.keys {
            let account = match table.principal(&Credential::Key(key.sha256)) {
                Ok(principal) if principal.scopes.mcp => Account {
                    principal,
                    follows_user: Arc::ptr_eq(&key.rights, &user.rights),
                    is_above_rules: user.admin && key.scopes.admin,
                },
                _ => Account::new(nobody.clone()),
            };
            add(&user.name, Some(&key.name), account);
        }
    }
    all
}

pub fn caller_name(user: &str, key: Option<&str>) -> String {
    key.map_or(user.into(), |key| format!("{user}'s key {key}"))
}
