//! Reading a request's path and body.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;

use crate::config::Settings;
use crate::http::{HttpError, public_prefix};

pub const MAX_BODY: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// Decoded, and without the public prefix, which a proxy may or may not have stripped.
pub fn segments(settings: &Settings, path: &str) -> Vec<String> {
    let rest = path.strip_prefix(public_prefix(settings));
    let path = rest.filter(|rest| rest.is_empty() || rest.starts_with('/')).unwrap_or(path);
    let decode = |segment| percent_decode_str(segment).decode_utf8_lossy().into_owned();
    path.split('/').filter(|segment| !segment.is_empty()).map(decode).collect()
}

pub async fn read_body(body: Incoming, limit: usize) -> Result<Bytes, HttpError> {
    let too_large = || {
        let message = format!("The request is larger than {}", ByteSize(limit as u64));
        HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => Err(bad("The request's body broke off")),
        Err(_) => Err(HttpError::new(StatusCode::REQUEST_TIMEOUT, "The body came too slowly")),
    }
}

/// No body counts as `{}`.
pub async fn read_json<T: DeserializeOwned>(body: Incoming) -> Result<T, HttpError> {
    let bytes = read_body(body, MAX_BODY).await?;
    serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes })
        .map_err(|error| bad(format!("The body is not the JSON that this route takes: {error}")))
}

pub fn bad(why: impl Display) -> HttpError {
    HttpError::new(StatusCode::BAD_REQUEST, format!("{why:#}"))
}

pub fn not_found(what: impl Display) -> HttpError {
    HttpError::new(StatusCode::NOT_FOUND, format!("There is no {what}"))
}

pub fn failed(why: impl Display) -> HttpError {
    HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{why:#}"))
}
