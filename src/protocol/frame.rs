//! One message's bytes as a transport delimits them, within a size limit and a share of memory.

use std::mem::take;

use bytes::Bytes;

use super::outline::{Outline, OutlineScanner};
use crate::capacity::{Charge, LARGE_WORK, NoRoom, Share, yield_if_due};

/// Finding an outline is this many times as fast as parsing.
const OUTLINE_SPEEDUP: usize = 8;
/// A chunk of this size may hold hundreds of messages, and suggests that more are waiting.
const FLOODING_CHUNK: usize = 16 << 10;

/// One line, or the data of one server-sent event.
#[derive(Debug, PartialEq)]
pub enum Frame {
    /// It is no longer charged to anybody.
    Whole(Bytes),
    /// It was over the limit, so only its outline was kept.
    TooLong(Outline),
    /// The same, because it did not fit its reader's share of memory.
    NoRoom(Outline, NoRoom),
}

/// Collects a frame that arrives in pieces.
pub struct FrameBuffer {
    /// The pieces so far, while they fit.
    bytes: Vec<u8>,
    charge: Charge,
    /// Takes the place of `bytes` once they do not.
    overflow: Option<Overflow>,
}

struct Overflow {
    scanner: OutlineScanner,
    /// `None` if the frame is over the limit.
    no_room: Option<NoRoom>,
}

impl FrameBuffer {
    pub fn new(memory: &Share) -> Self {
        Self { bytes: Vec::new(), charge: memory.empty_charge(), overflow: None }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.overflow.is_none()
    }

    /// Call this once before a chunk of `more` bytes is cut into frames.
    pub async fn before_chunk(&mut self, more: usize, limit: usize) {
        if more >= FLOODING_CHUNK {
            self.charge.share().take_turn().await;
        } else {
            yield_if_due().await;
        }
        // If the chunk overflows the frame, all of its start is scanned at once.
        let work = self.bytes.len() / OUTLINE_SPEEDUP;
        let size = self.bytes.len() + more;
        if work >= LARGE_WORK && (size > limit || self.charge.cover(size).is_err()) {
            self.charge.share().before_work(work).await;
        }
    }

    pub fn append(&mut self, piece: &[u8], limit: usize) {
        let size = self.bytes.len() + piece.len();
        let mut no_room = None;
        if self.overflow.is_none() && size <= limit {
            match self.charge.cover(size) {
                Ok(()) => return self.bytes.extend_from_slice(piece),
                Err(error) => no_room = Some(error),
            }
        }
        let start = self.take_bytes();
        let overflow =
            self.overflow.get_or_insert(Overflow { scanner: OutlineScanner::default(), no_room });
        overflow.scanner.feed(&start);
        overflow.scanner.feed(piece);
    }

    /// Ends the frame, and leaves the buffer empty. `None` if it was empty.
    pub fn take(&mut self) -> Option<Frame> {
        match self.overflow.take() {
            Some(Overflow { scanner, no_room: None }) => Some(Frame::TooLong(scanner.finish())),
            Some(Overflow { scanner, no_room: Some(no_room) }) => {
                Some(Frame::NoRoom(scanner.finish(), no_room))
            }
            None if self.bytes.is_empty() => None,
            None => Some(Frame::Whole(self.take_bytes().into())),
        }
    }

    fn take_bytes(&mut self) -> Vec<u8> {
        self.charge.release();
        take(&mut self.bytes)
    }
}
