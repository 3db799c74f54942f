//! How long a reload waits for files that are being written. Half a file may well be valid YAML.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::Instant;

use crate::config::Inputs;

/// A shorter wait is an ordinary save, and is not worth a warning.
const WARN_AFTER: Duration = Duration::from_secs(1);
/// After this, changes to the other files are applied without those that are being written.
const MAX_WAIT: Duration = Duration::from_secs(3);
/// After this, a file that is still being written is taken as it is, if it looks whole.
const WRITER_TIMEOUT: Duration = Duration::from_secs(10);
/// After this, so is one that has lost its ending, which may be the revocation of its last user.
const LAST_TIMEOUT: Duration = Duration::from_secs(20);
/// A file that has become shorter looks whole if this many bytes at its end are as they were.
const ENDING_SIZE: usize = 64;

#[derive(Default)]
pub struct WriterWait {
    /// Since when every load has found some file being written.
    started: Option<Instant>,
    /// Those that the last load found, each with the time since which it has been.
    files: BTreeMap<PathBuf, Instant>,
}

impl WriterWait {
    /// Notes which files a load has found being written. None ends the wait.
    pub fn update(&mut self, busy: &BTreeSet<PathBuf>) {
        let now = Instant::now();
        self.started = if busy.is_empty() { None } else { self.started.or(Some(now)) };
        self.files.retain(|path, _| busy.contains(path));
        for path in busy {
            self.files.entry(path.clone()).or_insert(now);
        }
    }

    pub fn has_begun(&self) -> bool {
        self.started.is_some()
    }

    /// Whether the other files have waited long enough.
    pub fn is_overdue(&self) -> bool {
        self.has_lasted(MAX_WAIT)
    }

    /// Whether a file that is being written is to be used as it is in `loaded` all the same.
    pub fn accepts(&self, path: &Path, loaded: &Inputs, live: &Inputs) -> bool {
        let applied = live.text_of(path).unwrap_or_default();
        let (Some(since), Some(text)) = (self.files.get(path), loaded.text_of(path)) else {
            return false;
        };
        let waited = since.elapsed();
        (waited >= WRITER_TIMEOUT && looks_whole(text, applied))
            || (waited >= LAST_TIMEOUT && !text.is_empty() && ends_a_line(text, applied))
    }

    pub fn warning(&self) -> Option<String> {
        if !self.has_lasted(WARN_AFTER) {
            return None;
        }
        // The oldest, so that files which come and go do not make a new warning each time.
        let (path, _) = self.files.iter().min_by_key(|(_, since)| **since)?;
        Some(format!(
            "{} is open for writing or keeps changing, so its changes wait; changes to other files \
             are applied after {MAX_WAIT:?}",
            path.display()
        ))
    }

    fn has_lasted(&self, duration: Duration) -> bool {
        self.started.is_some_and(|started| started.elapsed() >= duration)
    }
}

/// A writer that has stalled leaves a file that stops within a line, or has lost its old ending.
fn looks_whole(text: &str, applied: &str) -> bool {
    if text.len() >= applied.len() {
        return ends_a_line(text, applied);
    }
    let ending = &applied.as_bytes()[applied.len().saturating_sub(ENDING_SIZE)..];
    text.as_bytes().ends_with(ending) && !applied.starts_with(text)
}

/// A file that had no last line break need not have one now.
fn ends_a_line(text: &str, applied: &str) -> bool {
    text.ends_with('\n') || !applied.ends_with('\n')
}
