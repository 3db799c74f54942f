//! The numbers and texts that stored values are made of.

use anyhow::{Context, Result};
use prost::encoding::{decode_varint, encode_varint};

pub fn put_number(out: &mut Vec<u8>, number: u64) {
    match u8::try_from(number) {
        Ok(small @ ..0x80) => out.push(small),
        _ => encode_varint(number, out),
    }
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Most are of one byte, and a query reads millions.
    #[inline(always)]
    pub fn number(&mut self) -> Result<u64> {
        match self.0 {
            [small @ ..0x80, rest @ ..] => {
                self.0 = rest;
                Ok((*small).into())
            }
            _ => Ok(decode_varint(&mut self.0)?),
        }
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = usize::try_from(self.number()?)?;
        self.0.split_off(..length).context("a stored value is cut short")
    }

    pub fn text(&mut self) -> Result<&'a str> {
        Ok(str::from_utf8(self.bytes()?)?)
    }
}
