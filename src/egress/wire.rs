//! What passes between a helper and Remora: HTTP/2, with the helper as the client.
//!
//! | Request | Means |
//! |---|---|
//! | `POST` [`COMMANDS_PATH`] | The response is a [`Command`] on each line. The request ends once the first is done |
//! | `CONNECT HOST:PORT` | The server connects there. After a 200, the stream carries the connection |
//! | `POST` [`CONNECTED_PATH`] | The stream carries a connection that [`Command::Connect`] asked for |
//! | `POST` [`UNREACHABLE_PATH`] | That connection could not be made |

use serde::{Deserialize, Serialize};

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
