//! The head of an HTTP/2 request, made to look as it does in HTTP/1.

use http::header::{COOKIE, HOST};
use http::{HeaderMap, HeaderValue, Request, StatusCode};

use crate::http::error::HttpError;

/// As many as hyper takes in HTTP/1.
const MAX_HEADERS: usize = 100;
/// What a field takes in a `HeaderMap` besides its text. One byte on the wire can stand for one.
const FIELD_SIZE: usize = 128;

/// The memory that the head takes.
pub fn size<B>(request: &Request<B>) -> usize {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    // It is kept as it came, and once more as `Host`.
    let authority = 2 * request.uri().authority().map_or(0, |authority| authority.as_str().len());
    let fields = request.headers().iter();
    request.method().as_str().len()
        + authority
        + target
        + fields.map(|(name, value)| name.as_str().len() + value.len() + FIELD_SIZE).sum::<usize>()
}

/// Moves `:authority` to `Host`, and joins the cookies (RFC 9113, sections 8.3.1 and 8.2.3).
pub fn to_http1<B>(request: &mut Request<B>) -> Result<(), HttpError> {
    let authority = request.uri().authority().map(|authority| authority.as_str().try_into());
    if let Some(Ok(host)) = authority {
        request.headers_mut().insert(HOST, host);
    }
    if let Some(target) = request.uri().path_and_query().cloned() {
        *request.uri_mut() = target.into();
    }
    join_cookies(request.headers_mut());
    if request.headers().len() > MAX_HEADERS {
        let message = format!("The request has more than {MAX_HEADERS} headers");
        return Err(HttpError::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, message));
    }
    Ok(())
}

fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(COOKIE, joined);
    }
}
