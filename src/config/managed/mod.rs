//! Changing `managed.yaml`, the one file that the admin API and the console write.

mod contents;
mod edit;
mod error;
mod sanitize;
mod secrets;
mod section;

pub use edit::Managed;
pub use error::Refusal;
pub use section::Section;
