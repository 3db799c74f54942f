//! How much the gateway holds for its clients at once, so that overload is refused, not queued.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;

use crate::protocol::{RpcError, code};

/// A request in progress weighs one, and one more for each `WEIGHT_UNIT` of its body or answer.
const CAPACITY: usize = 16_384;
const WEIGHT_UNIT: usize = 32 << 10;

/// The weight of a request whose body has `size` bytes. However large, it fits when it is alone.
pub fn weight_of(size: usize) -> usize {
    (1 + size / WEIGHT_UNIT).min(CAPACITY)
}

#[derive(Clone, Default)]
pub struct Capacity(Arc<AtomicUsize>);

/// A part of the capacity, which is free again when this is dropped.
pub struct Share {
    of: Capacity,
    weight: usize,
}

impl Capacity {
    fn nothing(&self) -> Share {
        Share { of: self.clone(), weight: 0 }
    }

    pub fn take(&self, weight: usize) -> Result<Share, RpcError> {
        let mut share = self.nothing();
        share.grow(weight).map(|()| share)
    }

    pub async fn wait_for(&self, weight: usize) -> Share {
        let mut share = self.nothing();
        while share.grow(weight).is_err() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        share
    }

    pub fn hold<B: AsRef<[u8]>>(&self, bytes: B) -> Held<B> {
        let mut share = self.nothing();
        share.add_answer(bytes.as_ref().len());
        Held { bytes, _share: share }
    }

    /// Counts a large answer until the client has read the last of it.
    pub fn hold_until_read(&self, bytes: Bytes) -> Bytes {
        if bytes.len() < WEIGHT_UNIT { bytes } else { Bytes::from_owner(self.hold(bytes)) }
    }
}

impl Share {
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn grow(&mut self, by: usize) -> Result<(), RpcError> {
        let fitted = |used| Some(used + by).filter(|&sum| sum <= CAPACITY || by == 0);
        self.of.0.try_update(Relaxed, Relaxed, fitted).map_err(|_| {
            RpcError::new(code::OVERLOADED, "The gateway is at its capacity; try again shortly")
        })?;
        self.weight += by;
        Ok(())
    }

    /// The call has run, so its answer is never refused: later requests are.
    pub fn add_answer(&mut self, size: usize) {
        let weight = size / WEIGHT_UNIT;
        self.of.0.fetch_add(weight, Relaxed);
        self.weight += weight;
    }

    pub fn shrink(&mut self, by: usize) {
        let by = by.min(self.weight);
        self.of.0.fetch_sub(by, Relaxed);
        self.weight -= by;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shrink(self.weight);
    }
}

/// An answer that counts for as long as it is kept.
pub struct Held<B> {
    bytes: B,
    _share: Share,
}

impl AsRef<[u8]> for Held<Bytes> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl From<Held<Vec<u8>>> for Vec<u8> {
    fn from(held: Held<Vec<u8>>) -> Self {
        held.bytes
    }
}
