//! Wall-clock time in Unix milliseconds, as the request log stores it.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;

pub fn now_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, to_millis)
}

pub fn to_millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

pub fn to_timestamp(unix_millis: u64) -> Timestamp {
    Timestamp::from_millisecond(unix_millis.cast_signed()).unwrap_or_default()
}
