//! The stages of a call, for declared and proxied tools, prompts and resources alike.
//!
//! Each is a plain function over the [`Call`](super::call::Call), in a file of its own. `pipeline`
//! has their order.

pub(super) mod admit;
mod authorize;
mod cause;
mod hold;
mod invoke;
mod limit;
mod mark;
mod pipeline;
mod prepare;
pub(super) mod record;
mod resolve;
pub(super) mod screen;
pub(super) mod shape;

pub use pipeline::{dry_run, run};
pub use record::record;
pub use resolve::{explain_miss, not_listed_yet};
