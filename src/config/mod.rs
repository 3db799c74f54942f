//! Files to [`Desired`]: types, includes, secrets and diagnostics.
//!
//! A load goes from text to a tree with positions (`yaml`), to the file's own types (`format`),
//! to what the rest of the program uses (`build`). Each step reports its faults and carries on.

mod build;
mod bundle;
mod change;
mod credentials;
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
mod master_key;
mod offer;
mod reference;
mod secret;
#[cfg(test)]
mod tests;
mod yaml;

pub use bundle::Bundle;
pub use change::{Action, Difference, FieldChange, field_changes};
pub use credentials::{hash_key, hash_password, new_key, random_bytes};
pub use desired::*;
pub use entry::Entry;
pub use extract::{Extracted, variable_name};
pub use fault::{Faults, closest};
pub use format::{Scalar, included_schema, top_schema};
pub use inputs::Inputs;
pub use loader::Loader;
pub use lock::{Definitions, LOCK_FILE, Lock, Pin};
pub use managed::{FILE as MANAGED_FILE, Managed, Refusal, Section};
pub use master_key::{MasterKey, PublicKey};
pub use offer::Offer;
pub use reference::encrypted_value;
pub use secret::{MASK, Redactor, Secret};

/// A digest as the files write it.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether a URL's host, in brackets or not, names this machine.
pub fn is_loopback(host: &str) -> bool {
    host == "127.0.0.1"
        || host.eq_ignore_ascii_case("localhost")
        || (host.trim_matches(['[', ']']).parse())
            .is_ok_and(|address: std::net::IpAddr| address.to_canonical().is_loopback())
}
