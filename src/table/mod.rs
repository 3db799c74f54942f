//! The table: the immutable value that a request is routed and authorized by.
//!
//! [`compile`] makes one from the files and from what the servers offer. It has an [`Entry`] for each
//! tool, prompt and resource, a [`Group`] for each server, and makes a [`Principal`] for each caller.
//! Every question about access is answered in `access`, for the daemon and for offline commands alike.
//! `guard` adds the labels, the asks and what depends on a caller's marks.
//! `app` and `pages` have what MCP Apps add to that.
//! `recheck` asks it again for a call that is under way, and `past_arguments` for one that is over.
//! When a user shows up, `next_table` mostly spares a new `compile`.

mod access;
mod active_users;
mod app;
mod compile;
mod credential;
mod definition;
mod entry;
mod first_request;
mod grant_holder;
mod group;
mod guard;
mod handle;
mod instructions;
mod lists;
mod name_index;
mod next_table;
mod offline;
mod owners;
mod pages;
mod past_arguments;
mod principal;
mod principals;
mod recheck;
mod result_reader;
mod scope;
mod snapshot;
mod source;
#[cfg(test)]
mod tests;
mod unconnected;
mod view;
mod views;

pub use crate::policy::Guard;
pub use access::{Decision, Unavailable, Verdict};
pub use active_users::ActiveUsers;
pub use compile::{Observed, compile};
pub use credential::{Credential, CredentialError, Token};
pub use entry::{Entry, kind_of};
pub use group::Group;
pub use guard::Target;
pub use handle::TableHandle;
pub use lists::{fingerprints_of, render_list};
pub use offline::compile_offline;
pub use past_arguments::{Outcomes, PastArguments};
pub use principal::Principal;
pub use recheck::{Access, GrantedCall};
pub use result_reader::{RESULT_READER, make_way_for_reader, result_reader};
pub use scope::{SEARCH_ENDPOINT, Scope};
pub use snapshot::Table;
pub use source::{CatalogSource, UpstreamId};
pub use view::{ClientKind, ListFingerprints};
