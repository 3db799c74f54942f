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
    ProviderToken(Arc<Token>),
    /// An access token of Remora's own, by the grant that it was issued under.
    Grant {
        grant: Arc<Grant>,
        token_expires: Timestamp,
    },
    /// A user who is known by other means: `--user`, or a password.
    User(Arc<str>),
    /// Somebody whom no file lists, and who has signed in to the console through the provider.
    Unlisted {
        user: Arc<str>,
        roles: Arc<[String]>,
    },
    /// Whoever started the process.
    Operator,
    /// `is_local` if the request came straight to a loopback listener.
    Nothing {
        is_local: bool,
    },
}

impl Credential {
    /// A grant is the one credential that can end with no new table.
    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Grant { grant, .. } if grant.has_ended())
    }

    /// When it stops letting its caller in, and their streams end. `who_expires` is the principal's.
    pub fn expires(&self, who_expires: Option<Timestamp>) -> Option<Timestamp> {
        match self {
            Self::Grant { token_expires, .. } => {
                Some(who_expires.map_or(*token_expires, |expiry| expiry.min(*token_expires)))
            }
            _ => who_expires,
        }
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
