//! How the request log's stored values are written in the API's JSON.

use crate::telemetry::clock::to_timestamp;

/// The log stores an absent text as empty. The API has `null` for it.
pub fn non_empty(text: &str) -> Option<&str> {
    if text.is_empty() { None } else { Some(text) }
}

pub fn micros_to_millis(micros: u64) -> f64 {
    micros as f64 / 1000.0
}

/// Always with three decimals, so that times sort as text.
pub fn sortable_time(unix_millis: u64) -> String {
    format!("{:.3}", to_timestamp(unix_millis))
}
