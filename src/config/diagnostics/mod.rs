//! Collecting what is wrong with the files, and showing it as a compiler would.

mod excerpt;
mod fault;
mod ignored;
mod render;
mod report;
mod visibility;
mod warning;

pub use excerpt::MAX_DEPTH;
pub use fault::{Fault, MAX_SUGGESTIONS, Severity, Span, closest, did_you_mean};
pub use ignored::IgnoredWarnings;
pub use render::{Faults, Rendered, render};
pub use report::Report;
pub use visibility::{is_pem, quote_key};
pub use warning::{IGNORE_WARNINGS, Warning};
