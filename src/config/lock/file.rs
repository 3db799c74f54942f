//! Reading and writing the lockfile.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::pin::Pin;
use crate::config::source::MAX_FILE_SIZE;
use crate::config::yaml::check_limits;

pub const LOCK_FILE: &str = "remora.lock";
/// The newest that can be read. Version 2 added `operations`, and 3 `package` and `versions`.
const VERSION: u32 = 3;
const HEADING: &str =
    "# Written by `remora lock`. Commit it, and review its changes as you would code.\n";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    version: u32,
    pub servers: BTreeMap<String, Arc<Pin>>,
}

/// Why a lockfile cannot be used.
#[derive(Debug, PartialEq)]
pub struct LockError {
    pub message: String,
    /// Counts from 1.
    pub line: usize,
    /// Counts from 0.
    pub column: usize,
}

impl LockError {
    pub fn at_start(message: String) -> Self {
        Self { message, line: 1, column: 0 }
    }
}

impl From<serde_yaml::Error> for LockError {
    fn from(error: serde_yaml::Error) -> Self {
        let message = format!("{error}; restore it, or delete it and run `remora lock`");
        match error.location() {
            Some(at) => Self { message, line: at.line(), column: at.column().saturating_sub(1) },
            None => Self::at_start(message),
        }
    }
}

impl Lock {
    /// It has the lowest version that holds `servers`, so an upgrade alone changes no lockfile.
    pub fn new(servers: BTreeMap<String, Arc<Pin>>) -> Self {
        let version = if servers.values().any(|pin| pin.package.is_some()) {
            3
        } else if servers.values().any(|pin| !pin.operations.is_empty()) {
            2
        } else {
            1
        };
        Self { version, servers }
    }

    pub fn path_for(top_file: &Path) -> PathBuf {
        top_file.with_file_name(LOCK_FILE)
    }

    pub(in crate::config) fn parse(text: &str) -> Result<Self, LockError> {
        /// All that can be read of a newer lockfile, which may have unknown keys.
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }

        check_limits(text).map_err(|fault| LockError {
            message: format!("{}; restore it, or delete it and run `remora lock`", fault.message),
            line: fault.span.line(),
            column: fault.span.column(),
        })?;
        let parsed = serde_yaml::from_str::<Self>(text);
        let version = match &parsed {
            Ok(lock) => Some(lock.version),
            Err(_) => serde_yaml::from_str::<Header>(text).ok().map(|header| header.version),
        };
        if version.is_some_and(|version| version > VERSION) {
            let message = "it was written by a newer Remora; upgrade this one";
            return Err(LockError::at_start(message.into()));
        }
        Ok(parsed?)
    }

    /// Fails if a load would refuse the text, or read something else from it.
    pub fn to_text(&self) -> anyhow::Result<String> {
        let text = HEADING.to_owned() + &serde_yaml::to_string(self)?;
        ensure!(text.len() as u64 <= MAX_FILE_SIZE, "{LOCK_FILE} would be larger than 16 MiB");
        ensure!(Self::parse(&text).as_ref() == Ok(self), "a definition cannot be written as YAML");
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lockfile_reads_back_whatever_a_server_says() {
        let pieces = [
            "\n", " ", "\t", "#", ": ", "- ", "'", "\"", "\\", "null", "1e3", "0x1", "<<",
            "\u{85}", "\u{2028}", "\0", "\r", "é", "!a", "---",
        ];
        let mut rng = Rng::with_seed(6);
        let mut draw =
            || String::from_iter((0..rng.usize(..5)).map(|_| pieces[rng.usize(..pieces.len())]));
        let numbers = json!([1.0, 1e300, -0.1, u64::MAX, i64::MIN, {}, [], null]);
        let tools =
            (0..500).map(|_| (draw(), json!({"description": draw(), draw(): numbers}))).collect();
        let lock = Lock::new([("a".into(), Pin { tools, ..Pin::default() }.into())].into());
        assert!(Lock::parse(&lock.to_text().unwrap()).unwrap() == lock);
    }
}
