//! The shared form of the state, in Valkey or Redis.
//!
//! Start with `sync.lua`, which is the layout of the records and the only way to them. `mirror` runs
//! it, over the `link`, to keep a copy of them all in memory. The `witness` is what a replica has
//! seen, by which it notices a Valkey that has lost data.
//!
//! `rates`, `results` and `lease` are not mirrored, and each has a small script of its own.

mod background;
mod endpoint;
mod lease;
mod link;
mod mirror;
mod rates;
mod results;
mod runtime;
mod witness;

pub use endpoint::{Endpoint, parse_url};
pub use lease::Lease;
pub use link::{is_unavailable, unavailable};
pub use mirror::{Mirror, Scope, Turn, Write};
pub use rates::{RateKey, SharedRates};
pub use witness::Witness;
