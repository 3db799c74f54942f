//! Lines on a stream of bytes, whatever is at its other end.

use bytes::BytesMut;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use super::{Frame, Lines};

const BUFFER: usize = 32 << 10;

pub struct LineReader<R> {
    source: R,
    buffer: BytesMut,
    lines: Lines,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(source: R) -> Self {
        Self { source, buffer: BytesMut::new(), lines: Lines::new(0) }
    }

    /// `None` at the end of the stream. The limit is asked for anew at each read.
    pub async fn next(&mut self, limit: impl Fn() -> usize) -> Option<Frame> {
        loop {
            if let Some(frame) = self.lines.pop() {
                return Some(frame);
            }
            if self.buffer.capacity() < BUFFER / 8 {
                self.buffer.reserve(BUFFER);
            }
            if self.source.read_buf(&mut self.buffer).await.unwrap_or(0) == 0 {
                return self.lines.finish();
            }
            self.lines.set_limit(limit());
            self.lines.push(self.buffer.split().freeze());
        }
    }
}

/// Writes until the queue closes. Short lines that wait together leave in one write.
pub async fn write_lines(
    mut queue: mpsc::Receiver<impl Into<Vec<u8>>>,
    mut sink: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    while let Some(mut batch) = queue.recv().await.map(Into::into) {
        while batch.len() < BUFFER
            && let Ok(line) = queue.try_recv()
        {
            batch.extend_from_slice(&line.into());
        }
        sink.write_all(&batch).await?;
        sink.flush().await?;
    }
    Ok(())
}
