//! Routes, authorizes, answers and records each request, whatever its transport.
//!
//! `serve` takes every request. One for a server or a backend becomes a `Call` and passes the
//! `stages`; lists and subscriptions are answered from the table.

mod access_watch;
mod approvals;
mod apps;
mod call;
mod caller;
mod catalogs;
mod connect;
mod describe;
mod failure;
mod gateway;
mod internal;
mod listen;
mod marks;
mod questions;
mod request;
mod results;
mod search;
mod serve;
mod server_errors;
mod session_lists;
mod stages;
mod subscriptions;
mod sweep;
mod tasks;
#[cfg(test)]
mod tests;

pub use approvals::approvers::Quorum;
pub use approvals::decide::{Decision, DecisionError, MAX_NOTE_SIZE};
pub use caller::Caller;
pub use failure::unknown_name;
pub use gateway::Gateway;
pub use request::CallerRequest;
pub use subscriptions::Subscriptions;
