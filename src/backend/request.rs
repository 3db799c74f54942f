//! The parts of an HTTP request that all backend types build alike.

use std::fmt::Display;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, Request, Uri};

use crate::protocol::{CallError, Json};

pub const APPLICATION_JSON: HeaderValue = HeaderValue::from_static("application/json");
const PREFER_JSON: HeaderValue = HeaderValue::from_static("application/json, */*;q=0.8");
/// Leaves room for the headers that the client adds, so that the map seldom has to grow.
const HEADER_CAPACITY: usize = 6;

pub struct RequestBody {
    pub content_type: HeaderValue,
    pub bytes: Bytes,
}

impl RequestBody {
    pub fn json(value: Json) -> Self {
        Self { content_type: APPLICATION_JSON, bytes: value.into_bytes() }
    }
}

/// A request that asks for JSON, but accepts anything.
pub fn new_request(method: Method, uri: Uri, body: Option<RequestBody>) -> Request<Bytes> {
    let mut headers = HeaderMap::with_capacity(HEADER_CAPACITY);
    headers.insert(ACCEPT, PREFER_JSON);
    let mut bytes = Bytes::new();
    if let Some(body) = body {
        headers.insert(CONTENT_TYPE, body.content_type);
        bytes = body.bytes;
    }
    // hyper leaves out the length of an empty body, and some servers then answer 411.
    if bytes.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(&method) {
        headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
    }
    let mut request = Request::new(bytes);
    *request.method_mut() = method;
    *request.uri_mut() = uri;
    *request.headers_mut() = headers;
    request
}

/// The scheme and authority of `base`, with another path and query.
pub fn with_path_and_query(base: &Uri, path_and_query: String) -> Result<Uri, CallError> {
    let mut parts = base.clone().into_parts();
    parts.path_and_query = Some(PathAndQuery::try_from(path_and_query).map_err(invalid_url)?);
    Uri::from_parts(parts).map_err(invalid_url)
}

/// `base` with `path`, which starts with a slash, after its own path. Its query stays.
pub fn append_path(base: &Uri, path: &str) -> Result<Uri, CallError> {
    let prefix = base.path().trim_end_matches('/');
    let path_and_query = match base.query() {
        Some(query) => [prefix, path, "?", query].concat(),
        None => [prefix, path].concat(),
    };
    with_path_and_query(base, path_and_query)
}

fn invalid_url(reason: impl Display) -> CallError {
    CallError::bad_arguments(format!("the URL is not valid: {reason}"))
}
