//! MCP's HTTP headers.

mod mirroring;
mod names;
mod params;

pub use mirroring::{check, encode, mirror};
pub use names::{
    EVENT_STREAM, JSON, JSON_OR_EVENTS, LAST_EVENT_ID, METHOD, NAME, PARAM_PREFIX, SESSION_ID,
    TRACEPARENT, TRACESTATE, VERSION, has_media_type,
};
pub use params::ParamHeaders;
