//! JSON that is charged to a share of memory for as long as any part of it is kept.

use std::io::{self, BufWriter};

use serde::Serialize;

use super::json::Json;
use crate::capacity::{Buffer, NoRoom, Share};

impl Json {
    /// For a copy that Remora has made. What was cut from a message is charged already.
    pub fn held_by(self, memory: &Share) -> Result<Self, NoRoom> {
        memory.hold(self.into_bytes()).map(Self::from_valid)
    }

    /// [`Json::of`], for a value that may be large. It stops as soon as there is no room.
    pub fn charged_of(value: &impl Serialize, memory: &Share) -> io::Result<Self> {
        let mut writer = BufWriter::new(Buffer::new(memory.empty_charge()));
        serde_json::to_writer(&mut writer, value)?;
        Ok(Self::from_valid(writer.into_inner()?.into()))
    }
}
