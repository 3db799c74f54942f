//! What outlives a request and is no file of the user's: grants, and the codes that lead to them.
//!
//! Records are plain data. Every change is `async`, and a call only ever reads from memory.

mod codes;
mod grant;
mod grants;
mod records;
mod rotation;

pub use codes::{Codes, PendingCode};
pub use grant::{Grant, GrantId, GrantTerms, GrantedClient, Narrowing, SignedInBy};
pub use grants::{Grants, RefreshError};
