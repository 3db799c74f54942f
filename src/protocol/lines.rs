//! Cutting a stream of bytes into lines of bounded length.

use bytes::{Buf, Bytes};

use super::frame::{Frame, FrameBuffer};
use crate::capacity::Share;

/// Splits the chunks that it is given into lines.
pub struct LineSplitter {
    /// The most bytes that a line may have.
    limit: usize,
    /// What is left of the last chunk.
    unread: Bytes,
    /// The start of a line that began in an earlier chunk.
    partial: FrameBuffer,
}

impl LineSplitter {
    pub fn new(limit: usize) -> Self {
        Self { limit, unread: Bytes::new(), partial: FrameBuffer::new(&Share::unlimited()) }
    }

    /// Has an unfinished line charged to `memory`.
    pub fn charged_to(self, memory: &Share) -> Self {
        Self { partial: FrameBuffer::new(memory), ..self }
    }

    /// Call this after each `push` in a task that shares its worker with other callers.
    pub async fn after_push(&mut self) {
        self.partial.before_chunk(self.unread.len(), self.limit).await;
    }

    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// Takes the next chunk. Call it only after [`Self::pop`] has returned `None`.
    pub fn push(&mut self, chunk: Bytes) {
        self.unread = chunk;
    }

    /// The next line, without its `\n`. `None` if that needs another chunk.
    pub fn pop(&mut self) -> Option<Frame> {
        let Some(end) = memchr::memchr(b'\n', &self.unread) else {
            self.partial.append(&std::mem::take(&mut self.unread), self.limit);
            return None;
        };
        let tail = self.unread.split_to(end);
        self.unread.advance(1);
        // A line that lies within one chunk is not copied.
        if self.partial.is_empty() && tail.len() <= self.limit {
            return Some(Frame::Whole(tail));
        }
        self.partial.append(&tail, self.limit);
        self.finish()
    }

    /// The last line of a stream that did not end with a line break.
    pub fn finish(&mut self) -> Option<Frame> {
        self.partial.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Outline;

    #[test]
    fn lines_come_out_the_same_however_the_stream_is_cut() {
        let long = format!(r#"{{"result":{{"id":1,"t":"{}\"}}"}}, "id": 42}}"#, "x".repeat(99));
        let stream = Bytes::from(format!("one\n\n{long}\nlast"));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut lines = LineSplitter::new(50);
            let mut rest = stream.clone();
            let mut frames = Vec::new();
            while !rest.is_empty() {
                lines.push(rest.split_to(random.usize(1..=rest.len())));
                frames.extend(std::iter::from_fn(|| lines.pop()));
            }
            frames.extend(lines.finish());
            let whole = |text: &'static str| Frame::Whole(text.into());
            let dropped = Frame::TooLong(Outline { id: Some(42.into()), is_response: true });
            assert_eq!(frames, [whole("one"), whole(""), dropped, whole("last")]);
        }
    }
}
