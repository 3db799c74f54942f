//! What passes between a helper and Remora: HTTP/2, with the helper as the client.
//!
//! | Request | Means |
//! |---|---|
//! | `POST` [`COMMANDS_PATH`] | The response is a [`Command`] on each line. The request ends once the first is done |
//! | `CONNECT HOST:PORT` | The server connects there. After a 200, the stream carries the connection |
//! | `POST` [`CONNECTED_PATH`] | The stream carries a connection that [`Command::Connect`] asked for |
//! | `POST` [`UNREACHABLE_PATH`] | That connection could not be made |

use std::future::poll_fn;
use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use h2::{RecvStream, SendStream};
use serde::{Deserialize, Serialize};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

/// It has a version, since `docker.helper_image` may be of another release.
pub const COMMANDS_PATH: &str = "/commands/1";
pub const CONNECTED_PATH: &str = "/connected";
pub const UNREACHABLE_PATH: &str = "/unreachable";

/// How much of one connection's data may be under way in each direction.
pub const STREAM_WINDOW: u32 = 256 << 10;
/// The most that HTTP/2 allows, so that connections which stall never hold up another.
pub const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
pub const CHUNK_SIZE: u32 = 64 << 10;
/// For h2's own records of the small chunks that wait to be read.
pub const SMALL_CHUNK_BUDGET: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Catch the server's connections. Those to its own loopback address stay in the container,
    /// except on these ports.
    Redirect { ipv4_ports: Vec<u16>, ipv6_ports: Vec<u16> },
    /// Connect to the server's own port.
    Connect { port: u16 },
}

/// One connection's stream.
pub struct Stream {
    pub send: SendStream<Bytes>,
    pub receive: RecvStream,
}

impl Stream {
    /// Copies both ways until both have ended. What comes from the stream passes `inspect`, which
    /// returns what is to be written now.
    pub async fn carry(
        self,
        socket: impl AsyncRead + AsyncWrite,
        inspect: impl FnMut(Bytes) -> io::Result<Bytes>,
    ) -> io::Result<()> {
        let (reader, writer) = tokio::io::split(socket);
        tokio::try_join!(send_all(reader, self.send), receive_all(self.receive, writer, inspect))?;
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

/// A stream that has been reset is no error here: the other direction reports it, once it has
/// written what had arrived before.
async fn send_all(
    mut socket: impl AsyncRead + Unpin,
    mut stream: SendStream<Bytes>,
) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    loop {
        buffer.reserve(CHUNK_SIZE as usize / 2);
        let length = tokio::select! {
            read = socket.read_buf(&mut buffer) => read?,
            _ = poll_fn(|cx| stream.poll_reset(cx)) => return Ok(()),
        };
        if length == 0 {
            stream.send_data(Bytes::new(), true).ok();
            return Ok(());
        }
        if send_chunk(&mut stream, buffer.split().freeze()).await.is_none() {
            return Ok(());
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

/// Likewise, a socket that has broken is left for the other direction to report.
async fn receive_all(
    mut stream: RecvStream,
    mut socket: impl AsyncWrite + Unpin,
    mut inspect: impl FnMut(Bytes) -> io::Result<Bytes>,
) -> io::Result<()> {
    while let Some(chunk) = stream.data().await {
        let chunk = chunk.map_err(io::Error::other)?;
        let length = chunk.len();
        if socket.write_all(&inspect(chunk)?).await.is_err() {
            return Ok(());
        }
        stream.flow_control().release_capacity(length).ok();
    }
    socket.shutdown().await.ok();
    Ok(())
}
