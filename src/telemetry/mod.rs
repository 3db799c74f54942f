//! Everything that reports what the gateway does: its own log, the request log, metrics and traces.
//!
//! The rest of the crate holds a [`Telemetry`]. For each request it starts a recorder, which
//! writes the request to all four when it ends.

mod clock;
mod daemon_log;
mod handle;
mod metrics;
mod recorder;
mod request;
mod request_log;
mod settings;
mod sinks;
mod text;
mod trace_context;
mod traces;

pub use crate::store::log::Status;
pub use handle::Telemetry;
pub use metrics::{METRICS_CONTENT_TYPE, ServerGauge};
pub use recorder::Call;
pub use request::{Begin, Failure};
pub use request_log::{LogStatus, QueryError};
pub use settings::Settings;
pub use text::Escaped;
pub use trace_context::{Trace, TraceParent};
pub use traces::mark_failed;
