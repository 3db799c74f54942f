//! A limit on what the gateway holds for its clients at once, so that overload is refused.
//!
//! A request in progress weighs one, and one more for each `WEIGHT_UNIT` of its body or answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;

use crate::http::ResponseBody;
use crate::protocol::{RpcError, code};

const MAX_WEIGHT: usize = 16_384;
const WEIGHT_UNIT: usize = 32 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The weight of a request whose body has `size` bytes. However large, it fits when it is alone.
pub fn request_weight(size: usize) -> usize {
    (1 + size / WEIGHT_UNIT).min(MAX_WEIGHT)
}

/// Not a semaphore, because answers may take it past its limit.
#[derive(Clone, Default)]
pub struct Capacity {
    used: Arc<AtomicUsize>,
}

impl Capacity {
    pub fn try_acquire(&self, weight: usize) -> Result<Permit, RpcError> {
        let mut permit = self.empty_permit();
        permit.try_grow(weight)?;
        Ok(permit)
    }

    pub async fn acquire(&self, weight: usize) -> Permit {
        let mut permit = self.empty_permit();
        while permit.try_grow(weight).is_err() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        permit
    }

    /// Counts an answer's bytes until they are dropped.
    pub fn count<B: AsRef<[u8]>>(&self, bytes: B) -> Counted<B> {
        let mut permit = self.empty_permit();
        permit.add_answer(bytes.as_ref().len());
        Counted { bytes, _permit: permit }
    }

    /// Counts each chunk of a response until hyper has written it, which a slow client delays.
    pub fn count_response(&self, body: ResponseBody) -> ResponseBody {
        match body {
            ResponseBody::Whole(bytes) => ResponseBody::Whole(self.count_chunk(bytes)),
            ResponseBody::Stream(chunks) => {
                let capacity = self.clone();
                ResponseBody::Stream(chunks.map(move |chunk| capacity.count_chunk(chunk)).boxed())
            }
        }
    }

    fn count_chunk(&self, chunk: Bytes) -> Bytes {
        // A small chunk weighs nothing, and is spared the allocation.
        if chunk.len() < WEIGHT_UNIT { chunk } else { Bytes::from_owner(self.count(chunk)) }
    }

    fn empty_permit(&self) -> Permit {
        Permit { capacity: self.clone(), weight: 0 }
    }
}

/// A part of the capacity, which is free again when this is dropped.
pub struct Permit {
    capacity: Capacity,
    weight: usize,
}

impl Permit {
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Growing by nothing succeeds even while the capacity is exceeded.
    pub fn try_grow(&mut self, weight: usize) -> Result<(), RpcError> {
        let add_if_it_fits = |used| {
            let total = used + weight;
            if total <= MAX_WEIGHT || weight == 0 { Some(total) } else { None }
        };
        if self.capacity.used.try_update(Relaxed, Relaxed, add_if_it_fits).is_err() {
            let message = "The gateway is at its capacity; try again shortly";
            return Err(RpcError::new(code::OVERLOADED, message));
        }
        self.weight += weight;
        Ok(())
    }

    /// Never fails, because the call has already run. Later requests are refused instead.
    pub fn add_answer(&mut self, size: usize) {
        let weight = size / WEIGHT_UNIT;
        self.capacity.used.fetch_add(weight, Relaxed);
        self.weight += weight;
    }

    pub fn shrink(&mut self, weight: usize) {
        let weight = weight.min(self.weight);
        self.capacity.used.fetch_sub(weight, Relaxed);
        self.weight -= weight;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.shrink(self.weight);
    }
}

/// Bytes that count against the capacity for as long as they are kept.
pub struct Counted<B> {
    bytes: B,
    _permit: Permit,
}

impl AsRef<[u8]> for Counted<Bytes> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl From<Counted<Vec<u8>>> for Vec<u8> {
    fn from(counted: Counted<Vec<u8>>) -> Self {
        counted.bytes
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[test]
    fn an_answer_may_exceed_the_capacity_and_keeps_requests_out_until_it_is_dropped() {
        let capacity = Capacity::default();
        let mut permit = capacity.try_acquire(MAX_WEIGHT).unwrap();
        let answer = capacity.count(vec![0; 2 * WEIGHT_UNIT]);
        assert!(permit.try_grow(0).is_ok());

        permit.shrink(2);
        assert_eq!(capacity.try_acquire(1).err().unwrap().code, code::OVERLOADED);
        drop(answer);
        assert!(capacity.try_acquire(2).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_of_any_size_gets_its_permit_once_it_is_alone() {
        let capacity = Capacity::default();
        let acquire = || timeout(Duration::from_secs(1), capacity.acquire(request_weight(1 << 30)));
        let other = capacity.try_acquire(1).unwrap();
        assert!(acquire().await.is_err());
        drop(other);
        assert!(acquire().await.is_ok());
    }
}
