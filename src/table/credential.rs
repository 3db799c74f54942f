//! What a caller has shown to say who they are.

use std::sync::Arc;

use jiff::Timestamp;

use crate::config::Oidc;
use crate::state::Grant;

/// It is looked up again in each new table, which is how access is revoked.
#[derive(Clone)]
pub enum Credential {
    /// An API key, by its SHA-256.
    Key([u8; 32]),
    /// An identity provider's token.
    Token(Arc<Token>),
    /// An access token of Remora's own, by the grant that it was issued under.
    Grant(Arc<Grant>),
    /// A user who is known by other means: `--user`, or a password.
    User(Arc<str>),
    /// Somebody whom no file lists, and who has signed in to the console through the provider.
    Unlisted { user: Arc<str>, roles: Arc<[String]> },
    /// Whoever started the process.
    Operator,
    /// `is_local` if the request came straight to a loopback listener.
    Nothing { is_local: bool },
}

impl Credential {
    /// A grant is the one credential that can end with no new table.
    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Grant(grant) if grant.has_ended())
    }
}

/// The claims of a verified JWT.
pub struct Token {
    pub user: String,
    pub roles: Vec<String>,
    pub expires: Timestamp,
    /// The settings that it was verified under. It is void once they change.
    pub oidc: Oidc,
}

/// Why a credential stands for nobody.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CredentialError {
    Missing,
    Wrong,
    Expired,
}
