//! Hiding a server's credentials in all that it sends.
//!
//! A [`Redactor`](super::Redactor) masks whatever might be a secret, in errors. This runs on every
//! result, so it hides only credentials, and is built for speed. From the bytes up:
//!
//! - `escapes` decodes JSON's escapes, and `matcher` finds text behind any depth of them.
//! - `rewrite` replaces what is found in JSON, and knows which parts of MCP to leave alone.
//! - `hider` keeps one owner's matcher up to date, and `hiders` holds those of all owners.
//! - `marker` finds the replacement again, in what a caller sends.
//! - `recognize` says which of the configured values are credentials.

mod escapes;
mod hider;
mod hiders;
mod marker;
mod matcher;
mod recognize;
mod rewrite;
#[cfg(test)]
mod tests;

pub use hider::Hider;
pub use hiders::{Hiders, OwnedCredentials};
pub use marker::{holds_marker, marker_refusal};
pub use recognize::{
    credentials_in, credentials_in_command, is_credential, is_plain_setting, words_of,
};
