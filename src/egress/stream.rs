//! Carrying one connection on an HTTP/2 stream.
//!
//! The end of the stream stands for a FIN, and trailers for a TCP reset. HTTP/2's own reset would
//! overtake what was sent before it, such as the answer of a host that refuses an upload.

use std::future::poll_fn;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use h2::{RecvStream, SendStream};
use http::HeaderMap;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::wire::CHUNK_SIZE;

/// How long the stream of a broken socket is kept, for what is queued on it to leave.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Stream {
    pub send: SendStream<Bytes>,
    pub receive: RecvStream,
}

impl Stream {
    /// Copies both ways until both have ended. What comes from the stream passes `inspect`, which
    /// may hold it back, and returns what is to be written now.
    pub async fn carry(
        mut self,
        socket: impl AsyncRead + AsyncWrite,
        inspect: impl FnMut(Bytes) -> io::Result<Bytes>,
    ) -> io::Result<()> {
        let (reader, writer) = tokio::io::split(socket);
        // A socket reports its error once, to whichever direction asks first.
        let is_broken = AtomicBool::new(false);
        let sending = async {
            send_all(reader, &mut self.send, &is_broken).await;
            Ok(())
        };
        tokio::try_join!(sending, receive_all(&mut self.receive, writer, inspect, &is_broken))?;
        if is_broken.into_inner() {
            timeout(FLUSH_TIMEOUT, poll_fn(|cx| self.send.poll_reset(cx))).await.ok();
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        Ok(())
    }

    /// Unless it ends well, the peer gets a reset, and so never takes a part for the whole.
    pub async fn carry_tcp(
        self,
        mut tcp: TcpStream,
        inspect: impl FnMut(Bytes) -> io::Result<Bytes>,
    ) -> io::Result<()> {
        reset_on_close(&tcp)?;
        tcp.set_nodelay(true)?;
        self.carry(&mut tcp, inspect).await?;
        SockRef::from(&tcp).set_linger(None)
    }
}

pub fn reset_on_close(tcp: &TcpStream) -> io::Result<()> {
    SockRef::from(tcp).set_linger(Some(Duration::ZERO))
}

/// A stream that has been reset is left for the other direction to report, once that has written
/// what arrived before.
async fn send_all(
    mut socket: impl AsyncRead + Unpin,
    stream: &mut SendStream<Bytes>,
    is_broken: &AtomicBool,
) -> Option<()> {
    let mut buffer = BytesMut::new();
    loop {
        buffer.reserve(CHUNK_SIZE as usize / 2);
        let read = tokio::select! {
            read = socket.read_buf(&mut buffer) => read,
            _ = poll_fn(|cx| stream.poll_reset(cx)) => return None,
        };
        match read {
            Ok(1..) => send_chunk(stream, buffer.split().freeze()).await?,
            Ok(0) if !is_broken.load(Relaxed) => return stream.send_data(Bytes::new(), true).ok(),
            Ok(0) | Err(_) => {
                is_broken.store(true, Relaxed);
                return stream.send_trailers(HeaderMap::new()).ok();
            }
        }
    }
}

/// Waits for the peer's window, so that h2 buffers nothing more. `None` if the stream has ended.
async fn send_chunk(stream: &mut SendStream<Bytes>, mut chunk: Bytes) -> Option<()> {
    while !chunk.is_empty() {
        stream.reserve_capacity(chunk.len());
        while stream.capacity() == 0 {
            poll_fn(|cx| stream.poll_capacity(cx)).await?.ok()?;
        }
        let part = chunk.split_to(stream.capacity().min(chunk.len()));
        stream.send_data(part, false).ok()?;
    }
    Some(())
}

/// Copies each chunk as it arrives, since one that waited in h2 would keep all of h2's read buffer
/// alive, however small it is. The window bounds the copy.
async fn receive_all(
    stream: &mut RecvStream,
    mut socket: impl AsyncWrite + Unpin,
    mut inspect: impl FnMut(Bytes) -> io::Result<Bytes>,
    is_broken: &AtomicBool,
) -> io::Result<()> {
    let mut unwritten = BytesMut::new();
    let (mut has_ended, mut is_reset) = (false, false);
    while !has_ended || !unwritten.is_empty() {
        tokio::select! {
            chunk = stream.data(), if !has_ended => match chunk {
                Some(Ok(chunk)) => unwritten.extend_from_slice(&inspect(chunk)?),
                Some(Err(_)) => (has_ended, is_reset) = (true, true),
                None => has_ended = true,
            },
            written = socket.write_buf(&mut unwritten), if !unwritten.is_empty() => {
                let Ok(length @ 1..) = written else {
                    is_broken.store(true, Relaxed);
                    return Ok(());
                };
                stream.flow_control().release_capacity(length).ok();
                if unwritten.is_empty() {
                    // An idle connection keeps no buffer.
                    unwritten = BytesMut::new();
                }
            }
        }
    }
    let has_held_back = stream.flow_control().used_capacity() > 0;
    if is_reset || has_held_back || matches!(stream.trailers().await, Ok(Some(_))) {
        return Err(io::ErrorKind::ConnectionReset.into());
    }
    socket.shutdown().await.ok();
    Ok(())
}
