//! The embedded form's records: a small file each, so that damage to one costs no other.
//!
//! Every function blocks.

use std::io;

use anyhow::Context;

use super::record::{Files, Record, decode, encode};
use crate::secret::MasterKey;
use crate::store::StateFolder;
use crate::util::is_missing;

/// What a kind's folder holds.
pub struct Stored<T> {
    pub records: Vec<T>,
    /// The names of the files that cannot be used, which are left as they are.
    pub damaged: Vec<String>,
    /// The folder itself cannot be read, so it may hold any record.
    pub is_unreadable: bool,
}

pub fn write<T: Record>(state: &StateFolder, id: &str, record: &T) -> io::Result<()> {
    if !record.needs_file() {
        return remove::<T>(state, id);
    }
    let mut bytes = encode(record)?;
    if T::FILES == Files::Encrypted {
        let encrypted = MasterKey::open(state).and_then(|key| key.encrypt(&bytes));
        bytes = encrypted.map_err(io::Error::other)?;
    }
    state.write(&path::<T>(&T::file_name(id)), &bytes)
}

pub fn remove<T: Record>(state: &StateFolder, id: &str) -> io::Result<()> {
    state.discard(&path::<T>(&T::file_name(id)))
}

pub fn read_all<T: Record>(state: &StateFolder) -> Stored<T> {
    let mut stored = Stored { records: Vec::new(), damaged: Vec::new(), is_unreadable: false };
    let names = names::<T>(state).unwrap_or_else(|error| {
        tracing::warn!("cannot read {}: {error}", state.path(T::KIND).display());
        stored.is_unreadable = true;
        Vec::new()
    });
    for name in names {
        match read(state, &name) {
            Ok(record) => stored.records.push(record),
            Err(error) => {
                let path = state.path(&path::<T>(&name));
                tracing::warn!("{} cannot be used: {error:#}", path.display());
                stored.damaged.push(name);
            }
        }
    }
    stored
}

fn extension<T: Record>() -> &'static str {
    if T::FILES == Files::Encrypted { ".age" } else { ".json" }
}

fn path<T: Record>(name: &str) -> String {
    format!("{}/{name}{}", T::KIND, extension::<T>())
}

fn names<T: Record>(state: &StateFolder) -> io::Result<Vec<String>> {
    let entries = match std::fs::read_dir(state.path(T::KIND)) {
        Err(error) if is_missing(error.kind()) => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut names = Vec::new();
    for entry in entries {
        if let Some(name) = entry?.file_name().to_string_lossy().strip_suffix(extension::<T>()) {
            names.push(name.into());
        }
    }
    Ok(names)
}

fn read<T: Record>(state: &StateFolder, name: &str) -> anyhow::Result<T> {
    let mut bytes = state.read(&path::<T>(name))?.context("it is gone")?;
    if T::FILES == Files::Encrypted {
        bytes = MasterKey::open(state)?.decrypt(&bytes)?;
    }
    decode(&bytes)
}
