//! The request log: requests, their statistics and servers' stderr, in one redb file.
//!
//! From the bottom up: [`codec`] encodes numbers and text, [`blocks`] packs many records into one
//! database value, and [`partitions`] keeps those values in order and removes the oldest.
//! [`rollup`] adds requests up by minute, hour and day. [`RequestLog`] ties them together.
//!
//! One thread owns the log. Nothing here reads the clock: times are Unix milliseconds, and arrive
//! as arguments.
//!
//! The encodings, and the names and types of the tables, partitions and counters, are a stored
//! format: later releases must read what this one wrote. Format 2 added the sizes of results and
//! who decided, each behind a flag, so every value of format 1 is also one of format 2.

mod blocks;
mod codec;
mod file;
mod groups;
mod histogram;
mod key_uses;
mod page;
mod partitions;
mod record;
mod request_log;
mod rollup;
mod sizes;
mod summary;
#[cfg(test)]
mod tests;
mod units;

pub use groups::{GroupFilter, StatsView};
pub use histogram::Histogram;
pub use key_uses::KeyUses;
pub use page::{LogPage, Paging};
pub use record::{RequestLabels, RequestOutcome, RequestStatus, StderrLine};
pub use request_log::{LogBatch, LogLimits, RequestLog};
pub use sizes::ResultWeight;
pub use summary::StatsSummary;
pub use units::DAY;
