//! What a replica's state folder notes of the shared state.

use std::io;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::store::StateFolder;

const FILE: &str = "shared-state.json";
const FORMAT_VERSION: u32 = 1;

/// The field names are the file's format. `sync.lua` explains the first four.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    pub(super) epoch: u64,
    pub(super) term: String,
    pub(super) sequence: u64,
    pub(super) stamps: String,
    /// The folder's own records have been moved to Valkey.
    pub is_carried_over: bool,
    /// When the gateway went back to its folder, and so lost what Valkey holds. It is cleared once the
    /// fleet has been told.
    pub left: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    #[serde(flatten)]
    witness: Witness,
}

impl Witness {
    /// A file that cannot be used still shows that there has been an epoch.
    pub fn read(folder: &StateFolder) -> Self {
        if !folder.may_have(FILE) {
            return Self::default();
        }
        let bytes = folder.read(FILE).ok().flatten().unwrap_or_default();
        match serde_json::from_slice(&bytes) {
            Ok(Contents { version: FORMAT_VERSION, witness }) => witness,
            _ => Self { epoch: 1, is_carried_over: true, ..Self::default() },
        }
    }

    /// Whether the gateway used Valkey when it last ran.
    pub fn is_member(&self) -> bool {
        self.epoch > 0 && self.left.is_none()
    }

    /// Blocks.
    pub fn write(&self, folder: &StateFolder) -> io::Result<()> {
        let contents = Contents { version: FORMAT_VERSION, witness: self.clone() };
        folder.write(FILE, &serde_json::to_vec(&contents)?)
    }
}
