//! A cheaper vectored write for small HTTP messages.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::AsyncWrite;

/// Up to this size, a copy and a `send` cost less than the kernel spends on `writev`.
const MAX_JOINED_BYTES: usize = 4 << 10;

/// Like `poll_write_vectored`, but small parts are copied into one buffer and written plainly.
pub fn poll_write_joined(
    sink: &mut (impl AsyncWrite + Unpin),
    cx: &mut Context<'_>,
    parts: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    let size = parts.iter().map(|part| part.len()).sum();
    if size > MAX_JOINED_BYTES {
        return Pin::new(sink).poll_write_vectored(cx, parts);
    }
    let mut joined = Vec::with_capacity(size);
    for part in parts {
        joined.extend_from_slice(part);
    }
    Pin::new(sink).poll_write(cx, &joined)
}
