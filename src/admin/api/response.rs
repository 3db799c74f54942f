//! The responses of the API.

use http::header::ALLOW;
use http::{HeaderValue, Response, StatusCode};
use serde::Serialize;

use crate::admin::error::{HttpResult, internal_error};
use crate::http::{HttpError, json_response};

pub fn ok(body: &impl Serialize) -> HttpResult {
    with_status(StatusCode::OK, body)
}

pub fn created(body: &impl Serialize) -> HttpResult {
    with_status(StatusCode::CREATED, body)
}

fn with_status(status: StatusCode, body: &impl Serialize) -> HttpResult {
    Ok(json_response(status, serde_json::to_vec(body).map_err(internal_error)?))
}

pub fn no_content() -> HttpResult {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    Ok(response)
}

/// A response and not an error, because an `HttpError` cannot carry the `Allow` header.
pub fn method_not_allowed(allowed: &'static str) -> HttpResult {
    let message = format!("This route takes {allowed}");
    let mut response = HttpError::new(StatusCode::METHOD_NOT_ALLOWED, message).to_response();
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    Ok(response)
}
