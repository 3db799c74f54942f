//! The control loop: watch the files, plan, apply, swap.
//!
//! Start with `reconciler`, which is the loop itself. One turn of it goes through these files:
//!
//! 1. `watch` says when to look at the files, and `files` loads them if they have changed, after
//!    the `writer_wait` for any that are being written.
//! 2. `plan` decides which upstreams to start, replace or stop, and `fleet` does it.
//! 3. `unmatched` warns of names in the files that no server offers, and `pins` withholds whatever
//!    differs from the lockfile.
//! 4. `reconciler` compiles a table from what is left, and swaps it in.
//!
//! An event of a server starts a pass over that server alone, or over one user's part of it. A whole
//! pass follows if that is not enough, after each reload, and once a minute.
//!
//! In a daemon, `accounts` first records which users have come and gone, `history` notes what a
//! later start must know, and `copies` keeps what that start falls back on. With `shared_state`,
//! `replica` comes before them all.
//!
//! The rest of the program talks to the loop through a [`Control`].

mod accounts;
mod admin_keys;
mod catalog_warnings;
mod compare;
mod context;
mod control;
mod copies;
mod drift;
mod files;
mod fleet;
mod history;
mod latest_files;
mod loop_state;
mod mode;
mod mounts;
mod name_list;
mod offered;
mod pin_format;
mod pins;
mod plan;
mod probe;
mod reconciler;
mod replaced;
mod replica;
mod status;
mod summary;
mod unmatched;
mod watch;
mod writer_wait;

pub use control::Control;
pub use mode::Mode;
pub use probe::{IMAGE_TIMEOUT, NotPinned, PinAnswer, Skip, probe, without_credentials};
pub use reconciler::Reconciler;
pub use status::{GatewayStatus, ServerStatus};
