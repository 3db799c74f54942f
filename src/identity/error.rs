//! Why a caller could not be authenticated.

use std::time::Duration;

/// For a bearer that is neither a key nor a JWT, where `oidc` is set.
pub(super) const OPAQUE_TOKEN_ADVICE: &str = "If it is from the identity provider, it is opaque or \
    encrypted; have the provider issue signed JWTs for oidc.audience";
const MAX_QUOTED_BYTES: usize = 200;

/// Its text is shown to the caller and logged, so it never holds the credential.
#[derive(Debug, thiserror::Error)]
pub enum AuthError {
    /// The credential is missing, malformed, wrong or expired.
    #[error("{0}")]
    Rejected(String),
    /// There were too many wrong guesses from this address, or for this name.
    #[error("Too many failed sign-ins; try again in {} s", retry_after.as_secs() + 1)]
    Throttled { retry_after: Duration },
    /// Too many passwords are waiting to be checked.
    #[error("Too many people are signing in; try again shortly")]
    Busy,
    /// A token cannot be checked now. Unlike a rejection, that makes no client throw it away.
    #[error("The gateway {0}")]
    Unavailable(&'static str),
}

impl AuthError {
    pub(super) fn rejected(reason: impl Into<String>) -> Self {
        Self::Rejected(reason.into())
    }

    pub(super) fn throttled(retry_after: Duration) -> Self {
        Self::Throttled { retry_after }
    }
}

/// A token's own text, made fit for a message: short, on one line and in backticks.
pub(super) fn quote(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)];
    format!("`{}`", start.replace(char::is_control, " "))
}
