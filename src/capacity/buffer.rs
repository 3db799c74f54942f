//! Bytes that are charged to their holder for as long as any part of them is kept.

use bytes::Bytes;

use super::ledger::{Charge, NoRoom, Share};

/// Its charge is at least its length.
pub struct Buffer {
    bytes: Vec<u8>,
    charge: Charge,
}

impl Buffer {
    /// What `charge` holds already is filled before more is asked for.
    pub fn new(charge: Charge) -> Self {
        Self { bytes: Vec::with_capacity(charge.amount()), charge }
    }

    /// Charges bytes that exist already.
    pub fn of(bytes: Vec<u8>, share: &Share) -> Result<Self, NoRoom> {
        Ok(Self { charge: share.charge(bytes.len())?, bytes })
    }

    /// Appends nothing if there is no room.
    pub fn append(&mut self, more: &[u8]) -> Result<(), NoRoom> {
        self.charge.grow((self.bytes.len() + more.len()).saturating_sub(self.charge.amount()))?;
        self.bytes.extend_from_slice(more);
        Ok(())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// The charge lasts until the last slice is dropped.
impl From<Buffer> for Bytes {
    fn from(buffer: Buffer) -> Self {
        Bytes::from_owner(buffer)
    }
}
