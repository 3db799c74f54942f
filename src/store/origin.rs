//! The record of which configuration a state folder serves, by which a move of that is noticed.
//!
//! A default state folder is named after its configuration's path. Without this record, a moved
//! configuration would start afresh: with none of the console's users, and so perhaps open.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::catalogs::CATALOG_FOLDER;
use super::documents::DOCUMENT_FOLDER;
use super::folder::StateFolder;
use crate::util::{hex, is_missing, shell_quote};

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
    fn new(config: &Path, text: &str) -> Self {
        let sha256 = hex(digest(&SHA256, text.as_bytes()).as_ref());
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
    new_folder: PathBuf,
    likeliest: LeftBehind,
    /// There are more if configurations with the same text have been deleted.
    others: Vec<LeftBehind>,
}

/// A state folder whose configuration is gone.
#[derive(Debug)]
struct LeftBehind {
    folder: StateFolder,
    recorded_path: String,
}

impl StateFolder {
    /// Notes that this folder serves the top file at `config`, which holds `text`.
    pub fn record_origin(&self, config: &Path, text: &str) -> io::Result<()> {
        let origin = Origin::new(config, text);
        if self.origin().is_some_and(|recorded| recorded == origin) {
            return Ok(());
        }
        self.write(ORIGIN_FILE, &serde_json::to_vec(&origin)?)
    }

    /// Whether a gateway has served from this folder, as a daemon or over stdio.
    pub fn has_had_gateway(&self) -> bool {
        self.origin().is_some() || self.has_had_daemon()
    }

    /// Fails if this, the default folder of the top file at `config`, would take the place of one
    /// that the file had before it was moved.
    pub fn check_not_moved(&self, config: &Path, text: &str) -> Result<(), MovedConfig> {
        let current = Origin::new(config, text);
        if self.origin().is_some_and(|own| own.sha256 == current.sha256) {
            return Ok(());
        }
        let mut found = self.find_left_behind(&current).into_iter();
        let Some(likeliest) = found.next() else { return Ok(()) };

        // With a folder in use, the file was more likely edited to match a trial copy. Then only a
        // start that would forget that there were users is refused.
        let forgets_users = likeliest.folder.has_served_users() && !self.has_served_users();
        if self.has_had_gateway() && !forgets_users {
            return Ok(());
        }
        let new_folder = self.root().into();
        Err(MovedConfig { config: config.into(), new_folder, likeliest, others: found.collect() })
    }

    /// Looks among the folders beside this one. Those that have served users come first, and then
    /// those that were used last.
    fn find_left_behind(&self, current: &Origin) -> Vec<LeftBehind> {
        let Some(Ok(siblings)) = self.root().parent().map(std::fs::read_dir) else {
            return Vec::new();
        };
        let mut found: Vec<_> = siblings
            .filter_map(|entry| {
                let folder = Self::at(&entry.ok()?.path()).ok()?;
                let origin = folder.origin().filter(|origin| origin.has_become(current))?;
                Some(LeftBehind { folder, recorded_path: origin.path })
            })
            .filter(|left| left.folder.has_something_to_lose())
            .collect();
        found.sort_by_cached_key(|LeftBehind { folder, .. }| {
            let last_used = folder.root().metadata().and_then(|folder| folder.modified()).ok();
            Reverse((folder.has_served_users(), last_used))
        });
        found
    }

    /// An editor's gateway over stdio often leaves only a cache. That must not keep the next
    /// checkout of the same project from starting.
    fn has_something_to_lose(&self) -> bool {
        let Ok(entries) = std::fs::read_dir(self.root()) else { return true };
        let mut names = entries.flatten().map(|entry| entry.file_name());
        names.any(|name| name != ORIGIN_FILE && name != CATALOG_FOLDER && name != DOCUMENT_FOLDER)
    }

    /// `None` if there is no record that this release can read.
    fn origin(&self) -> Option<Origin> {
        let origin: Origin = serde_json::from_slice(&self.read(ORIGIN_FILE).ok()??).ok()?;
        (origin.version == VERSION).then_some(origin)
    }
}

fn is_gone(path: &str) -> bool {
    std::fs::metadata(path).is_err_and(|error| is_missing(error.kind()))
}

impl std::fmt::Display for MovedConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let quote = |path: &Path| shell_quote(&path.to_string_lossy()).into_owned();
        let old = quote(self.likeliest.folder.root());
        let new = quote(&self.new_folder);
        let mut take_along = format!("mv {old} {new}");
        // `mv` would put the old folder inside one that exists.
        if self.new_folder.exists() {
            take_along = format!("mv {new} \"$(mktemp -d {new}.XXXXXX)\" && {take_along}");
        }

        write!(f, "{} seems to have been moved", self.config.display())?;
        if self.config != Path::new(&self.likeliest.recorded_path) {
            write!(f, " from {}", self.likeliest.recorded_path)?;
        }
        writeln!(f, ", and its users, keys and sign-ins are still in its old state folder")?;
        for LeftBehind { folder, recorded_path } in &self.others {
            writeln!(f, "If it was {recorded_path}, that folder is {}", quote(folder.root()))?;
        }
        let all = std::iter::once(&self.likeliest).chain(&self.others);
        let records: Vec<_> = all.map(|old| quote(&old.folder.path(ORIGIN_FILE))).collect();
        write!(
            f,
            "To take them along, stop any Remora that uses that folder, and run:\n  {take_along}\n\
             To use them where they are, add:\n  --state-dir {old}\n\
             To start without them, run:\n  rm {}",
            records.join(" ")
        )
    }
}

impl std::error::Error for MovedConfig {}
