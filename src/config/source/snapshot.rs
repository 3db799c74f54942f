//! The hand-written files of one load, in the form that a daemon keeps for its next start.
//!
//! They are as they were written, so no reference in them is expanded. The files that hold secrets
//! and those of the state folder are left out, and a load of the snapshot reads them from the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::glob::GlobMatches;
use super::inputs::Inputs;
use super::tree::Disk;

const FORMAT_VERSION: u32 = 1;

/// The field names are the stored format. Paths are absolute.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    version: u32,
    top_file: PathBuf,
    files: BTreeMap<PathBuf, Contents>,
    patterns: Vec<Pattern>,
    /// Where symlinks led, which decides whether two paths are one file.
    canonical_paths: BTreeMap<PathBuf, PathBuf>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Contents {
    Text(Arc<str>),
    Folder,
    Missing,
}

#[derive(Serialize, Deserialize)]
struct Pattern {
    folder: PathBuf,
    pattern: String,
    matches: BTreeSet<PathBuf>,
}

impl Snapshot {
    /// `inputs` must be those of a load of `top_file` that had no faults.
    pub fn new(top_file: &Path, inputs: &Inputs) -> Self {
        let mut files = BTreeMap::new();
        for (path, contents) in &inputs.files {
            if inputs.secret_files.contains(path) || inputs.state_files.contains(path) {
                continue;
            }
            let contents = match contents {
                Ok(text) => Contents::Text(text.clone()),
                Err(error) if error.kind == ErrorKind::IsADirectory => Contents::Folder,
                Err(_) => Contents::Missing,
            };
            files.insert(path.clone(), contents);
        }
        let mut patterns = Vec::new();
        for ((folder, pattern), matches) in inputs.globs.clone() {
            patterns.push(Pattern { folder, pattern, matches: matches.unwrap_or_default().files });
        }
        let canonical_paths = inputs.canonical_paths.clone();
        Self {
            version: FORMAT_VERSION,
            top_file: top_file.into(),
            files,
            patterns,
            canonical_paths,
        }
    }

    /// `None` if it is of another top file, or in another release's format.
    pub(in crate::config) fn into_inputs(self, top_file: &Path) -> Option<Inputs> {
        if self.version != FORMAT_VERSION || self.top_file != top_file {
            return None;
        }
        let mut inputs = Inputs::new(Arc::new(Disk));
        for (path, contents) in self.files {
            let contents = match contents {
                Contents::Text(text) => Ok(text),
                Contents::Folder => Err(io::Error::from(ErrorKind::IsADirectory).into()),
                Contents::Missing => Err(io::Error::from(ErrorKind::NotFound).into()),
            };
            inputs.files.insert(path, contents);
        }
        for Pattern { folder, pattern, matches } in self.patterns {
            let matches = GlobMatches { files: matches, ..GlobMatches::default() };
            inputs.globs.insert((folder, pattern), Ok(matches));
        }
        inputs.canonical_paths = self.canonical_paths;
        Some(inputs)
    }
}
