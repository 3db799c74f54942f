//! Follows redirects, but never to another origin: the credentials would go along.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, LOCATION};
use http::{Method, Request, Response, StatusCode, Uri};
use url::Url;

use crate::protocol::CallError;

pub const MAX_REDIRECTS: usize = 5;

/// Where `response` sends the request next, if it is a redirect.
pub fn location<B>(response: &Response<B>) -> Option<&str> {
    let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
    is_redirect.then(|| str::from_utf8(response.headers().get(LOCATION)?.as_bytes()).ok())?
}

/// Turns a request into the one that a redirect asks for.
pub fn follow(
    request: &mut Request<Bytes>,
    status: StatusCode,
    location: &str,
) -> Result<(), CallError> {
    let refuse = |message: String| CallError::sent(message).with_status(status.as_u16());
    let invalid = || refuse("the answer redirects to a URL that is not valid".into());
    let from = Url::parse(&request.uri().to_string()).map_err(|_| invalid())?;
    let to = from.join(location).map_err(|_| invalid())?;
    if to.origin() != from.origin() {
        let origin = to.origin().ascii_serialization();
        return Err(refuse(format!(
            "the answer redirects to another origin, {origin}; if you trust it, put it in the URL"
        )));
    }
    *request.uri_mut() = to_uri(&to).ok_or_else(invalid)?;
    // 301 keeps the method: as a GET, a write to a moved URL would seem to succeed and do nothing.
    let was_handled = status == StatusCode::SEE_OTHER
        || (status == StatusCode::FOUND && request.method() == Method::POST);
    if was_handled && request.method() != Method::HEAD {
        *request.method_mut() = Method::GET;
        request.headers_mut().remove(CONTENT_TYPE);
        request.body_mut().clear();
    }
    Ok(())
}

/// Without the user name, password and fragment, which are not part of a request's target.
pub fn to_uri(url: &Url) -> Option<Uri> {
    let rest = &url[url::Position::BeforeHost..url::Position::AfterQuery];
    format!("{}://{rest}", url.scheme()).parse().ok()
}

pub fn same_origin(a: &Uri, b: &Uri) -> bool {
    let default_port = if a.scheme_str() == Some("https") { 443 } else { 80 };
    let port = |uri: &Uri| uri.port_u16().unwrap_or(default_port);
    a.scheme() == b.scheme()
        && (a.authority() == b.authority() || (a.host() == b.host() && port(a) == port(b)))
}
