//! Building the responses that every mounted part needs.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, LOCATION, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Response, StatusCode};

use crate::protocol::headers;

pub fn json_response(status: StatusCode, body: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, headers::JSON);
    response
}

/// Tells a refused client how to try again: with a key after a 401, or later after a 429 or 503.
pub fn add_retry_headers(response: &mut Response<Bytes>, retry_after_seconds: Option<u64>) {
    match response.status() {
        StatusCode::UNAUTHORIZED => {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            response.headers_mut().insert(RETRY_AFTER, retry_after_seconds.unwrap_or(1).into());
        }
        _ => {}
    }
}

/// A 303, after which a browser does not post its form again. `location` must be in ASCII.
pub fn see_other(location: &str) -> Response<Bytes> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::SEE_OTHER;
    if let Ok(location) = location.parse() {
        response.headers_mut().insert(LOCATION, location);
    }
    response
}
