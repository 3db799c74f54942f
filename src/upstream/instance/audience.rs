//! Who can call a server. With one user, it needs only one process.

use super::owner::Owner;
use crate::config::Desired;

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
    /// Those whom a daemon's rules could allow anything on the server. The callers of an open
    /// gateway need no rule, and are left out.
    pub fn of(server: &str, desired: &Desired) -> Self {
        let settings = &desired.settings;
        let mut roles = desired.roles.iter().filter(|role| role.rights.reaches(server));
        let has_roles_claim = settings.oidc.as_ref().is_some_and(|oidc| oidc.roles_claim.is_some());
        if has_roles_claim && roles.clone().next().is_some() {
            return Self::Many;
        }
        let anonymous = settings.anonymous.as_ref();
        let has_anonymous = anonymous.is_some_and(|name| roles.any(|role| role.name == *name));
        let users = desired.users.iter().filter(|user| user.rights.reaches(server));
        let owners = users.map(|user| Owner {
            user: Some(user.name.as_str().into()),
            account: desired.accounts.of(&user.name),
            session: None,
        });
        let mut callers = owners.chain(has_anonymous.then(Owner::default));
        match (callers.next(), callers.next()) {
            (None, _) => Self::Nobody,
            (Some(owner), None) => Self::One(owner),
            (Some(_), Some(_)) => Self::Many,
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
