//! Prometheus metrics. A request only adds to plain numbers; labels and text are made at a scrape.

mod counters;
mod scrape;

pub use counters::{Metrics, SeriesKey};
pub use scrape::{METRICS_CONTENT_TYPE, ServerGauge, render};
