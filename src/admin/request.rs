//! Reading a request's path, query and body.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use http::StatusCode;
use http::request::Parts;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::{HttpResult, bad_request};
use crate::config::{Settings, entry_from_json};
use crate::http::{HttpError, public_prefix};
use crate::protocol::Json;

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
    serde_json::from_slice(&read_json_text(body).await?).map_err(wrong_json)
}

/// Like [`read_json`], for a server, role, user or key, in which `1.10` is not `1.1`.
pub async fn read_entry<T: DeserializeOwned>(body: Incoming) -> HttpResult<T> {
    let text = read_json_text(body).await?;
    // Only this parser refuses half a surrogate pair, or a number that is out of range.
    serde_json::from_slice::<Value>(&text).map_err(wrong_json)?;
    let json = Json::parse(text).map_err(wrong_json)?;
    json.check_keys().map_err(wrong_json)?;
    serde_json::from_value(entry_from_json(&json)).map_err(wrong_json)
}

async fn read_json_text(body: Incoming) -> HttpResult<Bytes> {
    let bytes = read_body(body, MAX_BODY_SIZE).await?;
    Ok(if bytes.is_empty() { Bytes::from_static(b"{}") } else { bytes })
}

fn wrong_json(error: impl Display) -> HttpError {
    bad_request(format!("The body is not the JSON that this route takes: {error}"))
}
