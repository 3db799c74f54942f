//! The reader of `managed.yaml`. A load and an edit both use it, so an edit refuses any file that
//! a load ignores.

use crate::config::diagnostics::{Fault, Report};
use crate::config::yaml::{self, AliasBudget, Node};
use crate::store::AccountNumber;

pub const MANAGED_FILE: &str = "managed.yaml";
pub const MANAGED_VERSION: u32 = 2;

pub enum UnusableFile {
    /// It is not valid YAML, or has no `version`.
    Damaged,
    /// Its `version` is not one that this release knows.
    Newer,
}

/// Parses the file and checks its version. `report` must start empty, and gets the details.
pub fn parse_managed(text: &str, file: usize, report: &mut Report) -> Result<Node, UnusableFile> {
    let root = yaml::parse(text, file, &mut AliasBudget::default(), report)
        .ok_or(UnusableFile::Damaged)?;
    let version_span = root.span_of("version");
    match version_of(&root) {
        Some(1..=MANAGED_VERSION) if report.has_errors() => Err(UnusableFile::Damaged),
        Some(1..=MANAGED_VERSION) => Ok(root),
        Some(_) => {
            report.add(Fault::error(version_span, "it was written by a newer Remora"));
            Err(UnusableFile::Newer)
        }
        None => {
            report.add(Fault::error(version_span, "it has no `version`"));
            Err(UnusableFile::Damaged)
        }
    }
}

pub fn is_version_1(root: &Node) -> bool {
    version_of(root) == Some(1)
}

fn version_of(root: &Node) -> Option<u32> {
    root.get_str("version")?.parse().ok()
}

/// How the list `displaced` names a server, a role or a user, such as `user ann`.
pub fn displaced_label(kind: &str, name: &str) -> String {
    format!("{kind} {name}")
}

/// The same for a key, such as `key ann/0/laptop`. Each account of a name may have a `laptop`.
pub fn displaced_key_label(user: &str, account: AccountNumber, name: &str) -> String {
    format!("key {user}/{account}/{name}")
}
