//! Bytes that are charged to their holder for as long as any part of them is kept.

use std::io;

use bytes::Bytes;

use super::ledger::{Charge, NoRoom, Share};

/// What a request in progress is charged for itself: its future, the buffers of a connection to its
/// server, and the few small pieces that it has at a time.
pub const REQUEST_COST: usize = 32 << 10;
/// A piece of up to this size is covered by that cost. So it is never refused.
pub const SMALL_PIECE: usize = 4 << 10;

impl Share {
    /// Charges bytes that exist already, until their last slice is dropped.
    pub fn hold(&self, bytes: Bytes) -> Result<Bytes, NoRoom> {
        if bytes.len() <= SMALL_PIECE {
            return Ok(bytes);
        }
        Ok(self.charge(bytes.len())?.attach(bytes))
    }

    /// The charge for a piece of `size` bytes, which is nothing if it is small.
    pub fn charge_piece(&self, size: usize) -> Result<Charge, NoRoom> {
        let mut charge = self.empty_charge();
        charge.cover(size)?;
        Ok(charge)
    }
}

impl Charge {
    /// Grows as far as a piece of `size` bytes needs.
    pub fn cover(&mut self, size: usize) -> Result<(), NoRoom> {
        if size <= SMALL_PIECE { Ok(()) } else { self.grow(size.saturating_sub(self.amount())) }
    }

    /// Makes the charge last until the last slice of `bytes` is dropped.
    pub fn attach(self, bytes: Bytes) -> Bytes {
        if self.amount() == 0 { bytes } else { keep_with(bytes, self) }
    }
}

/// The same bytes. `guard` is dropped after their last slice.
pub fn keep_with(bytes: Bytes, guard: impl Send + 'static) -> Bytes {
    struct Guarded<G> {
        bytes: Bytes,
        _guard: G,
    }

    impl<G> AsRef<[u8]> for Guarded<G> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    Bytes::from_owner(Guarded { bytes, _guard: guard })
}

/// A piece that is charged as it grows.
pub struct Buffer {
    bytes: Vec<u8>,
    charge: Charge,
}

impl Buffer {
    /// What `charge` holds already is filled before more is asked for.
    pub fn new(charge: Charge) -> Self {
        Self { bytes: Vec::with_capacity(charge.amount()), charge }
    }

    /// Takes over `charge`, and makes it fit `bytes`. It is left as it was if there is no room.
    pub fn of(bytes: Vec<u8>, charge: &mut Charge) -> Result<Self, NoRoom> {
        charge.cover(bytes.len())?;
        Ok(Self { charge: charge.split_off(bytes.len()), bytes })
    }

    /// Appends nothing if there is no room.
    pub fn append(&mut self, more: &[u8]) -> Result<(), NoRoom> {
        self.charge.cover(self.bytes.len() + more.len())?;
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    /// For code that moves bytes together with their charge.
    pub fn into_parts(self) -> (Vec<u8>, Charge) {
        (self.bytes, self.charge)
    }

    pub fn from_parts(bytes: Vec<u8>, charge: Charge) -> Self {
        Self { bytes, charge }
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

/// Its errors hold a [`NoRoom`].
impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Joins the chunks of a body, and does not copy a large one that is alone.
pub struct Chunks {
    /// At most one of `only` and `joined` has bytes.
    only: Bytes,
    joined: Vec<u8>,
    charge: Charge,
}

impl Chunks {
    /// What `charge` holds already is filled before more is asked for.
    pub fn new(charge: Charge) -> Self {
        Self { only: Bytes::new(), joined: Vec::new(), charge }
    }

    pub fn size(&self) -> usize {
        self.only.len() + self.joined.len()
    }

    pub fn push(&mut self, chunk: Bytes) -> Result<(), NoRoom> {
        self.charge.cover(self.size() + chunk.len())?;
        if self.size() == 0 {
            self.only = chunk;
        } else {
            self.joined.reserve(self.charge.amount().saturating_sub(self.joined.len()));
            self.joined.extend_from_slice(&std::mem::take(&mut self.only));
            self.joined.extend_from_slice(&chunk);
        }
        Ok(())
    }

    pub fn into_bytes(self) -> Bytes {
        let bytes = if !self.joined.is_empty() {
            self.joined.into()
        } else if self.only.len() <= SMALL_PIECE {
            // It is a slice of a read buffer, which may be sixteen times as large.
            Bytes::copy_from_slice(&self.only)
        } else {
            self.only
        };
        self.charge.attach(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capacity::{Holder, Ledger, Resource};

    #[test]
    fn a_body_is_charged_from_its_first_chunk_until_its_last_slice_is_dropped() {
        let share = Ledger::new(Resource::Memory, 100_000).share(Holder::Caller(None));
        let mut chunks = Chunks::new(share.empty_charge());
        for count in 1..=8 {
            chunks.push(vec![0; 10_000].into()).unwrap();
            assert_eq!(share.held(), count * 10_000);
        }
        chunks.push(vec![0; 10_000].into()).unwrap_err();

        let slice = chunks.into_bytes().slice(..1);
        assert_eq!(share.held(), 80_000);
        drop(slice);
        assert_eq!(share.held(), 0);
    }
}
