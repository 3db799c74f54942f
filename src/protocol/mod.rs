//! JSON-RPC envelopes, the five revisions of MCP and translation between them. No I/O.
//!
//! "Modern" means revision 2026-07-28, which is stateless. "Legacy" means the four before it, which
//! begin with `initialize`.
//!
//! Every call passes through this code, so it avoids copies: a message is validated once, and its
//! payload then stays a slice of the buffer that it arrived in ([`Json`], [`Object`]).

mod abilities;
pub mod apps;
mod charged;
mod error;
mod frame;
pub mod headers;
mod json;
mod lines;
mod log_level;
mod message;
pub mod meta;
mod method;
mod object;
mod outline;
mod parts;
mod path;
mod peer;
mod respell;
mod revision;
mod sse;
mod status_progress;
pub mod tasks;
mod tokens;
pub mod translate;
mod unique_id;

pub use abilities::Abilities;
pub use error::{CallError, Culprit, ErrorKind, RpcError, clip, code, text_block, text_result};
pub use frame::Frame;
pub use json::{Json, JsonError, MAX_DEPTH, MAX_VALUES};
pub use lines::LineSplitter;
pub use log_level::LogLevel;
pub use message::{
    MAX_BATCH_MESSAGES, MAX_NAME_BYTES, Malformed, Message, Outcome, check_name, is_id,
    outcome_size, split_batch,
};
pub use method::{Feature, Listing, Method};
pub use object::Object;
pub use outline::Outline;
pub use path::{GjsonPath, PathBudget, PathError, PathOverflow};
pub use peer::{Peer, PeerEvent};
pub use revision::Revision;
pub use sse::{KEEP_ALIVE, SseEvent, SseParser, is_event_stream};
pub use status_progress::StatusProgress;
pub use unique_id::unique_id;
