//! Reading and writing a stream of bytes, whatever is at its other end.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::protocol::{Frame, Lines};

const BUFFER: usize = 32 << 10;
const MOST_JOINED: usize = 4 << 10;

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

/// A vectored write that joins small parts: `writev` costs the kernel more than `send` and a copy.
pub fn poll_write_joined(
    sink: &mut (impl AsyncWrite + Unpin),
    cx: &mut Context<'_>,
    parts: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    let size = parts.iter().map(|part| part.len()).sum();
    if size > MOST_JOINED {
        return Pin::new(sink).poll_write_vectored(cx, parts);
    }
    let mut joined = Vec::with_capacity(size);
    parts.iter().for_each(|part| joined.extend_from_slice(part));
    Pin::new(sink).poll_write(cx, &joined)
}
