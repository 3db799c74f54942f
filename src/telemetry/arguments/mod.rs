//! Keeps the values of a call's arguments out of the logs, where a server repeats them.
//!
//! `mask` finds the values in a text. `recent` remembers the secret ones for a server's stderr.

mod mask;
mod recent;
mod unescape;
mod values;

pub use mask::mask_arguments;
pub use recent::RecentSecrets;
