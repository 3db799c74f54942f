//! What a kind of record says about itself, and the form in which one is stored.

use anyhow::ensure;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::AccountNumber;

pub trait Record: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Its folder's name, and the first part of its keys in Valkey.
    const KIND: &'static str;
    /// Of its format. A field that an earlier release can do without needs no new one.
    const VERSION: u32 = 1;
    /// How the embedded form keeps it.
    const FILES: Files = Files::None;

    fn id(&self) -> String;

    /// When it may be forgotten.
    fn expires(&self) -> Option<Timestamp>;

    /// The account with which it is erased.
    fn owner(&self) -> Option<Owner<'_>> {
        None
    }

    /// Takes what only memory holds from the state that another replica has replaced.
    fn take_over(&mut self, _earlier: &Self) {}

    /// If not, the embedded form keeps it in memory alone.
    fn needs_file(&self) -> bool {
        true
    }

    fn file_name(id: &str) -> String {
        id.into()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Files {
    /// It ends with the process.
    None,
    Plain,
    /// With the gateway's key.
    Encrypted,
}

pub struct Owner<'a> {
    pub user: &'a str,
    pub account: AccountNumber,
    /// When the account made the record, if that is known.
    pub since: Timestamp,
}

#[derive(Debug, thiserror::Error)]
#[error("a newer Remora wrote it")]
pub struct NewerVersion;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    record: T,
}

pub fn encode<T: Record>(record: &T) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&Versioned { version: T::VERSION, record })
}

pub fn decode<T: Record>(bytes: &[u8]) -> anyhow::Result<T> {
    let Versioned { version, record: () } = serde_json::from_slice(bytes)?;
    ensure!(version == T::VERSION, NewerVersion);
    Ok(serde_json::from_slice(bytes)?)
}
