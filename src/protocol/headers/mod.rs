//! MCP's HTTP headers.

mod mirroring;
mod names;
mod params;

pub use mirroring::{check, encode, mirror};
pub use names::{
    EVENT_STREAM, JSON, JSON_OR_EVENTS, LAST_EVENT, METHOD, NAME, PARAM_PREFIX, SESSION,
    TRACEPARENT, TRACESTATE, VERSION, has_media_type,
};
pub use params::Mirrors;
