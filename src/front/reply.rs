//! HTTP responses: JSON, refusals and event streams.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};
use tokio::time::timeout;

use crate::http::{HttpError, ResponseBody, add_retry_headers, json_response};
use crate::protocol::{Json, KEEP_ALIVE, Malformed, Message, RpcError, code, headers};

/// Well inside the minute after which proxies hang up on a quiet stream.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

pub fn empty(status: StatusCode) -> Response<ResponseBody> {
    let mut response = Response::new(ResponseBody::Whole(Bytes::new()));
    *response.status_mut() = status;
    response
}

pub fn error(status: StatusCode, malformed: Malformed) -> Response<ResponseBody> {
    let wait = retry_after(&malformed.error);
    let mut response = json_response(status, Message::from(malformed).to_bytes());
    add_retry_headers(&mut response, wait);
    response.map(ResponseBody::Whole)
}

/// For a body that was read and not taken.
pub fn status_of(malformed: &Malformed) -> StatusCode {
    match malformed.error.code {
        code::OVERLOADED => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_REQUEST,
    }
}

pub fn as_rpc_error(refusal: &HttpError) -> RpcError {
    let code = match refusal.status {
        StatusCode::UNAUTHORIZED => code::UNAUTHORIZED,
        StatusCode::FORBIDDEN => code::FORBIDDEN,
        _ => code::INVALID_REQUEST,
    };
    let error = refusal.retry_after.map_or(RpcError::new(code, ""), RpcError::rate_limited);
    RpcError { message: refusal.message.clone(), ..error }
}

pub fn retry_after(error: &RpcError) -> Option<u64> {
    error.data.as_ref()?.object().ok()?.get("retryAfter").and_then(Json::read)
}

/// `first` leaves at once, because some proxies hold back the head until there is a body.
pub fn events(
    first: Option<Vec<u8>>,
    rest: impl Stream<Item = Vec<u8>> + Unpin + Send + 'static,
) -> Response<ResponseBody> {
    let comment = || Bytes::from_static(KEEP_ALIVE);
    let rest = stream::unfold(rest, move |mut rest| async move {
        let chunk = match timeout(KEEP_ALIVE_INTERVAL, rest.next()).await {
            Ok(event) => event?.into(),
            Err(_) => comment(),
        };
        Some((chunk, rest))
    });
    let all = stream::iter([first.map_or_else(comment, Bytes::from)]).chain(rest);
    let mut response = Response::new(ResponseBody::Stream(all.boxed()));
    let head = response.headers_mut();
    head.insert(CONTENT_TYPE, headers::EVENT_STREAM);
    head.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"));
    head.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}
