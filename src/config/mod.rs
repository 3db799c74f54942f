//! Configuration: from the YAML files to a checked [`Desired`].
//!
//! A load parses each file into a tree with positions, reads the tree into the file format's
//! types, and builds `Desired` from those. Each step reports its faults and carries on, so that one
//! run finds them all. Each folder imports only from those above it:
//!
//! | Folder | Its job |
//! |---|---|
//! | `source` | Reads files, and records what was read |
//! | `document` | Finds and parses the files of an OpenAPI document |
//! | `diagnostics` | Collects faults, and renders them with secrets masked |
//! | `yaml` | Parses text into a tree with positions |
//! | `entry` | An entry as it was written: masking it, and comparing two |
//! | `lock` | `remora.lock` |
//! | `accounts` | Which of the people who have had a name a user is |
//! | `given` | The secrets that users have given for themselves |
//! | `desired` | The result of a load, which the rest of the program uses |
//! | `context` | The state of one load, and `${…}` references |
//! | `format` | The keys that the files may have, and the JSON Schema |
//! | `build` | Defaults, and the checks that span several values |
//! | `loader` | Follows includes, and runs the steps |
//! | `managed` | Changes `managed.yaml` |

mod accounts;
mod build;
mod context;
mod desired;
mod diagnostics;
mod document;
mod entry;
mod format;
mod given;
mod loader;
mod lock;
mod managed;
mod source;
#[cfg(test)]
mod tests;
mod yaml;

pub use accounts::{AccountChange, AccountError, Accounts, SuspendedAccount, UserAccount};
pub use build::{DEFAULT_PORT, add_well_known_types, editions_refusal, parse_package};
pub use desired::*;
pub use diagnostics::{Faults, MAX_SUGGESTIONS, Warning, closest};
pub use document::{
    DocumentFiles, DocumentParts, FileCollector, WantedFile, check_document_size, parse_document,
    split_reference,
};
pub use entry::{
    Action, Difference, Entry, ExtractedSecret, ExtractedSecrets, FieldChange, NETWORK_VARIABLES,
    encrypted_value, field_changes, is_gateway_variable, url_has_credential, variable_name,
};
pub use format::{MANAGED_COPY, MANAGED_FILE, Scalar, included_schema, top_schema};
pub use loader::{Loaded, Loader};
pub use lock::{Definitions, LOCK_FILE, Lock, Pin};
pub use managed::{EditError, ManagedEditor, Section};
pub use source::{Bundle, Inputs, Snapshot};
pub use yaml::{append_entry, entry_as_yaml, entry_from_json, entry_from_yaml};
