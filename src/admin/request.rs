//! Reading a request's path, query and body.

use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use http::StatusCode;
use http::request::Parts;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;

use super::error::{HttpResult, bad_request};
use crate::config::Settings;
use crate::http::{HttpError, public_prefix};

pub const MAX_BODY_SIZE: usize = 1 << 20;
pub const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// The decoded segments, without the public prefix, which a proxy may or may not have stripped.
pub fn path_segments(settings: &Settings, path: &str) -> Vec<String> {
    let path = match path.strip_prefix(public_prefix(settings)) {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => rest,
        _ => path,
    };
    path.split('/')
        .filter(|segment| !segment.is_empty())
        .map(|segment| percent_decode_str(segment).decode_utf8_lossy().into_owned())
        .collect()
}

/// Empty if the request has none.
pub fn query_string(head: &Parts) -> &str {
    head.uri.query().unwrap_or_default()
}

pub async fn read_body(body: Incoming, limit: usize) -> HttpResult<Bytes> {
    let too_large = || {
        let message = format!("The request is larger than {}", ByteSize(limit as u64));
        HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => Err(bad_request("The request's body broke off")),
        Err(_) => Err(HttpError::new(StatusCode::REQUEST_TIMEOUT, "The body came too slowly")),
    }
}

/// An empty body is read as `{}`.
pub async fn read_json<T: DeserializeOwned>(body: Incoming) -> HttpResult<T> {
    let bytes = read_body(body, MAX_BODY_SIZE).await?;
    let json: &[u8] = if bytes.is_empty() { b"{}" } else { &bytes };
    serde_json::from_slice(json).map_err(|error| {
        bad_request(format!("The body is not the JSON that this route takes: {error}"))
    })
}
