//! The reader of `managed.yaml`. A load and an edit both use it, so an edit refuses any file that
//! a load ignores.

use crate::config::diagnostics::{Fault, Report};
use crate::config::yaml::{self, Node};

pub const MANAGED_FILE: &str = "managed.yaml";
pub const MANAGED_VERSION: u32 = 1;

pub enum UnusableFile {
    /// It is not valid YAML, or has no `version`.
    Damaged,
    /// Its `version` is not this release's.
    Newer,
}

/// Parses the file and checks its version. `report` must start empty, and gets the details.
pub fn parse_managed(text: &str, file: usize, report: &mut Report) -> Result<Node, UnusableFile> {
    let root = yaml::parse(text, file, report).ok_or(UnusableFile::Damaged)?;
    let version_span = root.span_of("version");
    match root.get_str("version").and_then(|version| version.parse::<u32>().ok()) {
        Some(MANAGED_VERSION) if report.has_errors() => Err(UnusableFile::Damaged),
        Some(MANAGED_VERSION) => Ok(root),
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
