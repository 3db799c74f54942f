//! Lengths of time in milliseconds, the unit of every time in the request log.

pub const MINUTE: u64 = 60_000;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;

/// The start of the period of length `period` in which `time` lies.
pub fn round_down(time: u64, period: u64) -> u64 {
    time - time % period
}

pub fn in_same_minute(a: u64, b: u64) -> bool {
    a / MINUTE == b / MINUTE
}
