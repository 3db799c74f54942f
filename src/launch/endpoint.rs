//! How the gateway talks to a server that it has started.

use tokio::io::{AsyncRead, AsyncWrite};

use crate::outbound::Tunnel;
use crate::secret::Secret;

/// A server's stdout or stderr.
pub type ServerOutput = Box<dyn AsyncRead + Send + Unpin>;
/// A server's stdin.
pub type ServerInput = Box<dyn AsyncWrite + Send + Unpin>;

/// Where a server speaks MCP.
pub enum Endpoint {
    Pipes {
        stdin: ServerInput,
        stdout: ServerOutput,
    },
    /// It may be a while before anything listens there.
    Http {
        url: Secret,
        health_check: Option<Secret>,
        /// The only way to a container with `egress`.
        tunnel: Option<Tunnel>,
    },
    /// The container exited before it had an address.
    Exited,
}

/// The streams of a process or container that has just been started.
pub struct ServerIo {
    pub endpoint: Endpoint,
    pub stderr: ServerOutput,
}
