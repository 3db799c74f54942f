//! Why a caller could not be authenticated.

use std::time::Duration;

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
}

impl AuthError {
    pub(super) fn rejected(reason: impl Into<String>) -> Self {
        Self::Rejected(reason.into())
    }

    pub(super) fn throttled(retry_after: Duration) -> Self {
        Self::Throttled { retry_after }
    }
}
