//! Prometheus metrics. A request only adds to plain numbers; labels and text are made at a scrape.

mod counters;
mod scrape;

pub use counters::{ApprovalEvent, Metrics, SeriesKey};
pub use scrape::{METRICS_CONTENT_TYPE, ServerGauge, render};
