//! Changing `managed.yaml`, the one file that the admin API and the console write.

mod accounts;
mod approvers;
mod contents;
mod edit;
mod error;
mod receiver;
mod sanitize;
mod secrets;
mod section;
mod update;

pub use edit::ManagedEditor;
pub use error::EditError;
pub use section::Section;
