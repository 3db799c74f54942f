//! A secret that a user has given. `config` keeps them in a file, which on a replica is a copy of
//! these records.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::record::{Owner, Record};
use crate::store::AccountNumber;

/// The field names are the stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GivenSecret {
    pub user: String,
    pub account: AccountNumber,
    /// The only server, or group of tools, that receives it.
    pub server: String,
    pub name: String,
    /// age ciphertext, in base64.
    pub value: String,
    /// It is, or has been, in the shared state.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_shared: bool,
}

impl Record for GivenSecret {
    const KIND: &str = "secrets";

    fn id(&self) -> String {
        serde_json::json!([self.user, self.account, self.server, self.name]).to_string()
    }

    fn expires(&self) -> Option<Timestamp> {
        None
    }

    fn owner(&self) -> Option<Owner<'_>> {
        Some(Owner { user: &self.user, account: self.account, since: Timestamp::MIN })
    }
}
