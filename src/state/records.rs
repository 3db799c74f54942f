//! A folder of small JSON records, a file each, so that damage to one costs no other.

use std::io;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::StateFolder;
use crate::util::is_missing;

const EXTENSION: &str = ".json";

/// Every method blocks.
pub struct RecordFolder {
    pub state: StateFolder,
    pub name: &'static str,
    /// Of the records' format.
    pub version: u32,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    record: T,
}

impl RecordFolder {
    /// Those that can be used. Any other is reported, and left as it is.
    pub fn read_all<T: DeserializeOwned>(&self) -> Vec<T> {
        let files = self.files().unwrap_or_else(|error| {
            tracing::warn!("cannot read {}: {error}", self.state.path(self.name).display());
            Vec::new()
        });
        let mut records = Vec::new();
        for file in files {
            match self.read(&file) {
                Ok(record) => records.push(record),
                Err(error) => {
                    tracing::warn!("{} is ignored: {error:#}", self.state.path(&file).display());
                }
            }
        }
        records
    }

    pub fn write(&self, id: &str, record: &impl Serialize) -> io::Result<()> {
        let json = serde_json::to_vec(&Versioned { version: self.version, record })?;
        self.state.write(&self.file(id), &json)
    }

    pub fn remove(&self, id: &str) -> io::Result<()> {
        self.state.discard(&self.file(id))
    }

    fn file(&self, id: &str) -> String {
        format!("{}/{id}{EXTENSION}", self.name)
    }

    fn files(&self) -> io::Result<Vec<String>> {
        let entries = match std::fs::read_dir(self.state.path(self.name)) {
            Err(error) if is_missing(error.kind()) => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut files = Vec::new();
        for entry in entries {
            if let Some(id) = entry?.file_name().to_string_lossy().strip_suffix(EXTENSION) {
                files.push(self.file(id));
            }
        }
        Ok(files)
    }

    fn read<T: DeserializeOwned>(&self, file: &str) -> anyhow::Result<T> {
        let bytes = self.state.read(file)?.context("it is gone")?;
        let Versioned { version, record: () } = serde_json::from_slice(&bytes)?;
        ensure!(version == self.version, "a newer Remora wrote it");
        Ok(serde_json::from_slice(&bytes)?)
    }
}
