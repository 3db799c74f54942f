//! What outlives a request and is no file of the user's: grants and their codes, approvals and marks.
//!
//! Records are plain data, apart from any future that waits for them. Every change is `async`, and a
//! call only ever reads from memory.

mod approval;
mod approvals;
mod codes;
mod grant;
mod grants;
mod marks;
mod records;
mod rotation;

pub use approval::{Approval, Ask, Decider, HeldCall, Refusal};
pub use approvals::{Approvals, JoinError, MAX_PENDING_APPROVALS};
pub use codes::{Codes, PendingCode};
pub use grant::{Grant, GrantId, GrantTerms, GrantedClient, Narrowing, SignedInBy, Unlisted};
pub use grants::{Grants, RefreshError};
pub use marks::{Bearer, Mark, Marks, Recipient};
