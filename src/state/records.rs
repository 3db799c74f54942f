//! A folder of small JSON records, a file each, so that damage to one costs no other.

use std::io;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::secret::MasterKey;
use crate::store::StateFolder;
use crate::util::is_missing;

/// Clones take turns at changing them.
#[derive(Clone)]
pub struct Records(Arc<Mutex<RecordFolder>>);

/// Every method blocks.
pub struct RecordFolder {
    /// `None` for a process whose records end with it.
    pub state: Option<StateFolder>,
    pub name: &'static str,
    /// Of the records' format.
    pub version: u32,
    /// With the gateway's key.
    pub is_encrypted: bool,
}

/// What a folder holds.
pub struct Stored<T> {
    pub records: Vec<T>,
    /// The ids of those that cannot be used, which are left as they are.
    pub damaged: Vec<String>,
    /// The folder itself cannot be read, so it may hold any record.
    pub is_unreadable: bool,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    record: T,
}

impl Records {
    /// Blocks.
    pub fn open<T: DeserializeOwned>(folder: RecordFolder) -> (Self, Stored<T>) {
        let stored = folder.read_all();
        (Self(Arc::new(Mutex::new(folder))), stored)
    }

    /// Runs on a thread of its own, one change at a time, and to its end even if the request is
    /// dropped. So a change can keep the files and memory in agreement.
    pub async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&RecordFolder) -> T + Send + 'static,
    ) -> io::Result<T> {
        let folder = self.0.clone();
        let task = tokio::spawn(async move {
            let folder = folder.lock_owned().await;
            tokio::task::spawn_blocking(move || change(&folder)).await
        });
        Ok(task.await??)
    }
}

impl RecordFolder {
    pub fn write(&self, id: &str, record: &impl Serialize) -> io::Result<()> {
        let Some(state) = &self.state else { return Ok(()) };
        let mut bytes = serde_json::to_vec(&Versioned { version: self.version, record })?;
        if self.is_encrypted {
            let encrypted = MasterKey::open(state).and_then(|key| key.encrypt(&bytes));
            bytes = encrypted.map_err(io::Error::other)?;
        }
        state.write(&self.file(id), &bytes)
    }

    pub fn remove(&self, id: &str) -> io::Result<()> {
        self.state.as_ref().map_or(Ok(()), |state| state.discard(&self.file(id)))
    }

    fn extension(&self) -> &'static str {
        if self.is_encrypted { ".age" } else { ".json" }
    }

    fn file(&self, id: &str) -> String {
        format!("{}/{id}{}", self.name, self.extension())
    }

    fn read_all<T: DeserializeOwned>(&self) -> Stored<T> {
        let mut stored = Stored { records: Vec::new(), damaged: Vec::new(), is_unreadable: false };
        let Some(state) = &self.state else { return stored };
        let ids = self.ids(state).unwrap_or_else(|error| {
            tracing::warn!("cannot read {}: {error}", state.path(self.name).display());
            stored.is_unreadable = true;
            Vec::new()
        });
        for id in ids {
            match self.read(state, &id) {
                Ok(record) => stored.records.push(record),
                Err(error) => {
                    let path = state.path(&self.file(&id));
                    tracing::warn!("{} cannot be used: {error:#}", path.display());
                    stored.damaged.push(id);
                }
            }
        }
        stored
    }

    fn ids(&self, state: &StateFolder) -> io::Result<Vec<String>> {
        let entries = match std::fs::read_dir(state.path(self.name)) {
            Err(error) if is_missing(error.kind()) => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut ids = Vec::new();
        for entry in entries {
            if let Some(id) = entry?.file_name().to_string_lossy().strip_suffix(self.extension()) {
                ids.push(id.into());
            }
        }
        Ok(ids)
    }

    fn read<T: DeserializeOwned>(&self, state: &StateFolder, id: &str) -> anyhow::Result<T> {
        let mut bytes = state.read(&self.file(id))?.context("it is gone")?;
        if self.is_encrypted {
            bytes = MasterKey::open(state)?.decrypt(&bytes)?;
        }
        let Versioned { version, record: () } = serde_json::from_slice(&bytes)?;
        ensure!(version == self.version, "a newer Remora wrote it");
        Ok(serde_json::from_slice(&bytes)?)
    }
}
