//! Everything that reports what the gateway does: its own log, the request log, metrics and traces.
//!
//! The rest of the crate holds a [`Telemetry`]. For each request it starts a recorder, which
//! writes the request to all four when it ends.

mod arguments;
mod clock;
mod daemon_log;
mod fair_share;
mod handle;
mod metrics;
mod recorder;
mod request;
mod request_log;
mod settings;
mod sinks;
mod stderr;
mod text;
mod trace_context;
mod traces;

pub use crate::store::log::RequestStatus;
pub use arguments::RecentSecrets;
pub use handle::Telemetry;
pub use metrics::{ApprovalEvent, METRICS_CONTENT_TYPE, ServerGauge};
pub use recorder::CallRecorder;
pub use request::{ARGUMENTS_DENIED, RequestArrival, RequestFailure};
pub use request_log::{LogStatus, MAX_GROUP_LIMIT, QueryError};
pub use settings::TelemetrySettings;
pub use stderr::flush_log;
pub use trace_context::{IncomingTraceContext, OutgoingTraceContext};
pub use traces::mark_failed;
