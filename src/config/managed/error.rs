//! Why an edit of `managed.yaml` was refused.

use crate::config::accounts::AccountError;
use crate::config::desired::ManagedFault;
use crate::policy::Place;

/// Nothing was written.
#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("{what} is declared in {place}, so it can only be changed there")]
    HandWritten { what: String, place: Place },
    #[error("there is no {0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Invalid(String),
    /// The entry has something that only a hand-written file may, such as a reference or a mount.
    #[error("{0}")]
    NeedsHandWrittenFile(String),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

impl From<AccountError> for EditError {
    fn from(error: AccountError) -> Self {
        Self::Failed(error.into())
    }
}

impl EditError {
    /// For the faults that an edit would introduce.
    pub(super) fn from_faults(faults: &[ManagedFault]) -> Self {
        let message = faults.iter().map(ManagedFault::to_string).collect::<Vec<_>>().join("\n");
        if faults.iter().any(|fault| fault.needs_hand_written_file) {
            Self::NeedsHandWrittenFile(message)
        } else {
            Self::Invalid(message)
        }
    }
}
