//! The encoding of numbers and text inside stored values.
//!
//! A number is a protobuf varint: seven bits a byte, lowest first, with the top bit set on every
//! byte but the last. Bytes and text are their length followed by their contents.
//!
//! prost's public name for a bare varint is "length delimiter", and its type is `usize`.

use anyhow::{Context, Result};
use prost::{decode_length_delimiter, encode_length_delimiter};

pub fn put_number(out: &mut Vec<u8>, number: u64) {
    // Most numbers fit in one byte, which needs no call.
    if number < 0x80 {
        out.push(number as u8);
        return;
    }
    // Only a 32-bit machine can saturate here, with a duration of over 71 minutes.
    let number = usize::try_from(number).unwrap_or(usize::MAX);
    // This fails only if the buffer has no room, and a `Vec` grows.
    encode_length_delimiter(number, out).ok();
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
            _ => Ok(decode_length_delimiter(&mut self.unread)? as u64),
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
