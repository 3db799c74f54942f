//! One message's bytes as a transport delimits them, within a size limit.

use std::mem::take;

use bytes::Bytes;

use super::outline::{Outline, OutlineScanner};

/// One line, or the data of one server-sent event.
#[derive(Debug, PartialEq)]
pub enum Frame {
    Whole(Bytes),
    /// It was over the limit, so only its outline was kept.
    TooLong(Outline),
}

/// Collects a frame that arrives in pieces.
#[derive(Default)]
pub struct FrameBuffer {
    /// The pieces so far, while they are within the limit.
    bytes: Vec<u8>,
    /// Takes the place of `bytes` once the frame is over the limit.
    overflow: Option<OutlineScanner>,
}

impl FrameBuffer {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.overflow.is_none()
    }

    pub fn append(&mut self, piece: &[u8], limit: usize) {
        if self.overflow.is_none() && self.bytes.len() + piece.len() <= limit {
            self.bytes.extend_from_slice(piece);
            return;
        }
        let scanner = self.overflow.get_or_insert_default();
        scanner.feed(&take(&mut self.bytes));
        scanner.feed(piece);
    }

    /// Ends the frame, and leaves the buffer empty. `None` if it was empty.
    pub fn take(&mut self) -> Option<Frame> {
        if let Some(scanner) = self.overflow.take() {
            return Some(Frame::TooLong(scanner.finish()));
        }
        if self.bytes.is_empty() {
            return None;
        }
        Some(Frame::Whole(take(&mut self.bytes).into()))
    }
}
