//! JSON-RPC envelopes, the five revisions of MCP and translation between them. No I/O.

mod error;
pub mod headers;
mod json;
mod lines;
mod message;
pub mod meta;
mod method;
mod object;
mod parts;
mod peer;
mod revision;
mod sse;
pub mod translate;

pub use error::{CallError, RpcError, clip, code, text_result};
pub use json::{Json, JsonError};
pub use lines::{Frame, Lines, Outline};
pub use message::{Malformed, Message, Outcome, is_id, split_batch};
pub use meta::{Abilities, LogLevel};
pub use method::{Feature, Listing, Method};
pub use object::Object;
pub use peer::{Event, Peer, unique_id};
pub use revision::Revision;
pub use sse::{KEEP_ALIVE, SseEvent, SseParser};
