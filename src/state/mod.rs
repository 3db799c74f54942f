//! What outlives a request and is no file of the user's.
//!
//! A [`State`] has one of two forms: embedded, in the state folder, or shared with other replicas, in
//! `valkey`. Start with `records`, through which every kind of [`Record`] is read and changed in
//! either form. Records are plain data, apart from any future that waits for them. Every change is
//! `async`, and reads come from memory. Whoever must not miss what another replica has only just done
//! calls [`State::catch_up`] first.

mod approval;
mod approvals;
mod codes;
mod ended_sessions;
mod folder;
mod given;
mod grant;
mod grants;
mod handle;
mod marks;
mod membership;
mod rates;
mod record;
mod records;
mod rotation;
mod sign_ins;
mod valkey;

pub use approval::{Approval, Ask, Decider, HeldCall, Refusal};
pub use approvals::{Approvals, JoinError, MAX_PENDING_APPROVALS};
pub use codes::{Codes, PendingCode};
pub use ended_sessions::EndedSessions;
pub use given::GivenSecret;
pub use grant::{Grant, GrantId, GrantTerms, GrantedClient, Narrowing, SignedInBy, Unlisted};
pub use grants::{Grants, RefreshError};
pub use handle::{SharedStatus, State, explain_failure};
pub use marks::{Bearer, Mark, Marks, Recipient};
pub use membership::{AccountMap, Membership};
pub use rates::RateCounters;
pub use record::{Owner, Record};
pub use records::{Change, Records};
pub use sign_ins::{SharedSignIn, SignInRecord, carry_common_sign_ins, remove_shared_sign_ins};
pub use valkey::{Endpoint, is_unavailable, parse_url as parse_valkey_url};
