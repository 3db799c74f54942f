//! The encoding of numbers and text inside stored values.
//!
//! A number is unsigned LEB128, which protobuf calls a varint: seven bits a byte, lowest first, with
//! the top bit set on every byte but the last. Bytes and text are their length and then their
//! contents.

use anyhow::{Context, Result};

pub fn put_number(out: &mut Vec<u8>, number: u64) {
    // Writing to a `Vec` cannot fail.
    leb128::write::unsigned(out, number).ok();
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Reads a stored value from front to back.
pub struct ValueReader<'a> {
    unread: &'a [u8],
}

impl<'a> ValueReader<'a> {
    pub fn new(value: &'a [u8]) -> Self {
        Self { unread: value }
    }

    pub fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    /// Inlined with its one-byte case, because one query reads millions of numbers.
    #[inline(always)]
    pub fn number(&mut self) -> Result<u64> {
        match self.unread {
            [small @ ..0x80, rest @ ..] => {
                self.unread = rest;
                Ok((*small).into())
            }
            _ => Ok(leb128::read::unsigned(&mut self.unread)?),
        }
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = usize::try_from(self.number()?)?;
        self.unread.split_off(..length).context("a stored value is cut short")
    }

    pub fn text(&mut self) -> Result<&'a str> {
        Ok(str::from_utf8(self.bytes()?)?)
    }
}
