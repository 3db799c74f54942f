//! The record of which configuration a state folder serves, by which a move of that is noticed.
//!
//! A default state folder is named after its configuration's path. Without this record, a moved
//! configuration would start afresh: with none of the console's users, and so perhaps open.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::folder::StateFolder;
use crate::util::{hex, shell_quote};

const ORIGIN_FILE: &str = "origin.json";
const VERSION: u32 = 1;

#[derive(PartialEq, Serialize, Deserialize)]
struct Origin {
    version: u32,
    /// The top file's absolute path.
    path: String,
    /// Of the top file's text alone, which neither a new name nor a new lockfile changes.
    sha256: String,
}

impl Origin {
    fn new(config: &Path, text: &[u8]) -> Self {
        let sha256 = hex(digest(&SHA256, text).as_ref());
        Self { version: VERSION, path: config.to_string_lossy().into(), sha256 }
    }

    /// Whether `self` was recorded for the configuration that is now `current`, and not for a copy.
    fn has_become(&self, current: &Self) -> bool {
        // The paths are equal if the old folder has been named with `--state-dir` since the move.
        self.sha256 == current.sha256 && (self.path == current.path || is_gone(&self.path))
    }
}

/// A configuration whose state is in another folder than its default one.
#[derive(Debug)]
pub struct MovedConfig {
    config: PathBuf,
    recorded_path: String,
    old_folder: PathBuf,
    new_folder: PathBuf,
}

impl StateFolder {
    /// Notes that this folder serves the top file at `config`, which holds `text`.
    pub fn record_origin(&self, config: &Path, text: &str) -> io::Result<()> {
        let origin = Origin::new(config, text.as_bytes());
        if self.origin().is_some_and(|recorded| recorded == origin) {
            return Ok(());
        }
        self.write(ORIGIN_FILE, &serde_json::to_vec(&origin)?)
    }

    /// Fails if this, the default folder of `config`, would take the place of one that `config`
    /// had before it was moved.
    pub fn check_not_moved(&self, config: &Path) -> Result<(), MovedConfig> {
        // Reporting a file that cannot be read is left to the loader. A pipe can be read only once.
        let Ok(config) = std::path::absolute(config) else { return Ok(()) };
        let text = if config.is_file() { std::fs::read(&config).ok() } else { None };
        let Some(text) = text else { return Ok(()) };
        let current = Origin::new(&config, &text);
        let own = self.origin();
        if own.as_ref().is_some_and(|own| own.sha256 == current.sha256) {
            return Ok(());
        }
        let Some((old, origin)) = self.find_left_behind(&current) else { return Ok(()) };

        // With a folder in use, the file was more likely edited to match a trial copy. Then only a
        // start that would forget that there were users is refused.
        let is_in_use = own.is_some() || self.has_had_daemon();
        if is_in_use && (self.has_served_users() || !old.has_served_users()) {
            return Ok(());
        }
        Err(MovedConfig {
            config,
            recorded_path: origin.path,
            old_folder: old.root().into(),
            new_folder: self.root().into(),
        })
    }

    /// Looks among the folders beside this one. Of several, one that has served users comes first.
    fn find_left_behind(&self, current: &Origin) -> Option<(Self, Origin)> {
        let siblings = std::fs::read_dir(self.root().parent()?).ok()?;
        siblings
            .filter_map(|entry| {
                let folder = Self::at(&entry.ok()?.path()).ok()?;
                let origin = folder.origin().filter(|origin| origin.has_become(current))?;
                Some((folder, origin))
            })
            .max_by_key(|(folder, _)| folder.has_served_users())
    }

    /// `None` if there is no record that this release can read.
    fn origin(&self) -> Option<Origin> {
        let origin: Origin = serde_json::from_slice(&self.read(ORIGIN_FILE).ok()??).ok()?;
        (origin.version == VERSION).then_some(origin)
    }
}

fn is_gone(path: &str) -> bool {
    std::fs::metadata(path)
        .is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
}

impl std::fmt::Display for MovedConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let quote = |path: &Path| shell_quote(&path.to_string_lossy()).into_owned();
        let old = quote(&self.old_folder);
        let new = quote(&self.new_folder);
        let mut take_along = format!("mv {old} {new}");
        // `mv` would put the old folder inside one that exists.
        if self.new_folder.exists() {
            take_along = format!("mv {new} \"$(mktemp -d {new}.XXXXXX)\" && {take_along}");
        }

        write!(f, "{} seems to have been moved", self.config.display())?;
        if self.config != Path::new(&self.recorded_path) {
            write!(f, " from {}", self.recorded_path)?;
        }
        write!(
            f,
            ", and its users, keys and sign-ins are still in its old state folder\n\
             To take them along, stop any Remora that uses that folder, and run:\n  {take_along}\n\
             To use them where they are, add:\n  --state-dir {old}\n\
             To start without them, run:\n  rm {}",
            quote(&self.old_folder.join(ORIGIN_FILE))
        )
    }
}

impl std::error::Error for MovedConfig {}
