//! Collecting what is wrong with the files, and showing it as a compiler would.

mod excerpt;
mod fault;
mod render;
mod report;
mod visibility;

pub use excerpt::MAX_DEPTH;
pub use fault::{Fault, MAX_SUGGESTIONS, Severity, Span, closest, did_you_mean};
pub use render::{Faults, Rendered, render};
pub use report::Report;
pub use visibility::{is_pem, quote_key};
