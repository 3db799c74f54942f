//! Reads and writes lines on any async stream, such as a pipe or stdio.

use std::io;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;

use crate::capacity::{Share, yield_if_due};
use crate::protocol::{Frame, LineSplitter};

/// The size of the read and write buffers.
const BUFFER_SIZE: usize = 32 << 10;
/// Lines are split off the read buffer, which shrinks it. Below this size it is renewed.
const MIN_READ_SIZE: usize = BUFFER_SIZE / 8;

/// Reads lines of bounded length.
pub struct LineReader<R> {
    source: R,
    buffer: BytesMut,
    lines: LineSplitter,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(source: R) -> Self {
        // `next` sets the limit before any bytes are split.
        Self { source, buffer: BytesMut::new(), lines: LineSplitter::new(0) }
    }

    /// Has an unfinished line charged to `memory`.
    pub fn charged_to(self, memory: &Share) -> Self {
        Self { lines: self.lines.charged_to(memory), ..self }
    }

    /// The next line. `None` at the end of the stream, which a read error counts as.
    ///
    /// `limit` gives the most bytes that a line may have. It is called after each read, because a
    /// reload may change the limit while this waits.
    pub async fn next(&mut self, limit: impl Fn() -> usize) -> Option<Frame> {
        yield_if_due().await;
        loop {
            if let Some(frame) = self.lines.pop() {
                return Some(frame);
            }
            if self.buffer.capacity() < MIN_READ_SIZE {
                self.buffer.reserve(BUFFER_SIZE);
            }
            if self.source.read_buf(&mut self.buffer).await.unwrap_or(0) == 0 {
                return self.lines.finish();
            }
            self.lines.set_limit(limit());
            self.lines.push(self.buffer.split().freeze());
            self.lines.after_push().await;
        }
    }
}

/// Writes the queued lines, which have their line endings, until the queue closes. Short lines
/// that are queued together leave in one write.
pub async fn write_lines(
    mut queue: mpsc::Receiver<impl AsRef<[u8]>>,
    sink: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut sink = BufWriter::with_capacity(BUFFER_SIZE, sink);
    while let Some(line) = queue.recv().await {
        sink.write_all(line.as_ref()).await?;
        if queue.is_empty() {
            sink.flush().await?;
        }
    }
    Ok(())
}
