//! Reading a request's path and query.

use http::StatusCode;
use http::request::Parts;
use percent_encoding::percent_decode_str;

use super::error::{HttpError, HttpResult};
use super::public_url::public_prefix;
use crate::config::Settings;

/// More than any route has, so a path that is cut here matches none.
const MAX_SEGMENTS: usize = 16;
const MAX_QUERY_PARAMETERS: usize = 256;

/// The decoded segments, without the public prefix, which a proxy may or may not have stripped.
pub fn path_segments(settings: &Settings, path: &str) -> Vec<String> {
    let path = match path.strip_prefix(public_prefix(settings)) {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => rest,
        _ => path,
    };
    path.split('/')
        .filter(|segment| !segment.is_empty())
        .take(MAX_SEGMENTS)
        .map(|segment| percent_decode_str(segment).decode_utf8_lossy().into_owned())
        .collect()
}

/// Refuses a query that would take many times its size once it is parsed.
pub fn check_query(head: &Parts) -> HttpResult<()> {
    if query_string(head).split('&').nth(MAX_QUERY_PARAMETERS).is_some() {
        let message = format!("The query has more than {MAX_QUERY_PARAMETERS} parameters");
        return Err(HttpError::new(StatusCode::URI_TOO_LONG, message));
    }
    Ok(())
}

/// Empty if the request has none.
pub fn query_string(head: &Parts) -> &str {
    head.uri.query().unwrap_or_default()
}
