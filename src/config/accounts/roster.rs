//! What one load found out about the users, which is all that accounts are assigned by.

use super::credential::Credential;
use crate::store::AccountNumber;

#[derive(Default)]
pub struct Roster {
    /// Includes the managed users who were left out for a fault, since those have not left.
    pub users: Vec<ListedUser>,
    pub keys: Vec<ManagedKey>,
    /// `managed.yaml` cannot be used, so nothing is known of the users in it.
    pub lacks_managed_file: bool,
}

pub struct ListedUser {
    pub name: String,
    /// Whether their entry is in `managed.yaml`.
    pub managed: bool,
    /// Those in their entry, and so not the keys that were issued through the API.
    pub credentials: Vec<Credential>,
}

impl ListedUser {
    pub(super) fn has_missing_secret(&self) -> bool {
        self.credentials.iter().any(|credential| credential.value().is_none())
    }
}

/// An entry of `keys` in `managed.yaml`.
#[derive(Clone)]
pub struct ManagedKey {
    pub user: String,
    pub account: AccountNumber,
    pub name: String,
    pub credential: Credential,
}
