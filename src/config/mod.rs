//! Files to [`Desired`]: types, includes, secrets and diagnostics.
//!
//! A load goes from text to a tree with positions (`yaml`), to the file's own types (`format`),
//! to what the rest of the program uses (`build`). Each step reports its faults and carries on.

mod build;
mod bundle;
mod change;
mod desired;
mod entry;
mod excerpt;
mod extract;
mod fault;
mod format;
mod glob;
mod include;
mod inputs;
mod loader;
mod lock;
mod managed;
mod offer;
mod reference;
#[cfg(test)]
mod tests;
mod yaml;

pub use bundle::Bundle;
pub use change::{Action, Difference, FieldChange, field_changes};
pub use desired::*;
pub use entry::Entry;
pub use extract::{Extracted, variable_name};
pub use fault::{Faults, closest};
pub use format::{Scalar, included_schema, top_schema};
pub use inputs::Inputs;
pub use loader::{Loaded, Loader};
pub use lock::{Definitions, LOCK_FILE, Lock, Pin};
pub use managed::{FILE as MANAGED_FILE, Managed, Refusal, Section};
pub use offer::Offer;
pub use reference::encrypted_value;
