//! The URL by which clients reach the gateway, which a proxy may make differ from its address.
//!
//! Whatever is mounted on the listener asks here for a request's scheme, base URL or path prefix.

use std::net::{Ipv4Addr, SocketAddr};

use http::HeaderMap;
use http::header::{AsHeaderName, HOST, ORIGIN};

use crate::config::Settings;

/// `public_url`, or else the URL of the listener at `address`. It has no slash at its end.
pub fn base_url(settings: &Settings, mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    match configured_url(settings) {
        Some(url) => url.into(),
        None => format!("{}://{address}", settings.scheme()),
    }
}

/// `public_url`, or else the URL that this request was sent to. It has no slash at its end.
///
/// The request's `Host` must have been checked.
pub fn request_base_url(settings: &Settings, headers: &HeaderMap) -> String {
    if let Some(url) = configured_url(settings) {
        return url.into();
    }
    let scheme = if came_over_https(settings, headers) { "https" } else { "http" };
    format!("{scheme}://{}", header_text(headers, HOST))
}

/// The path under which a proxy publishes the gateway, with no slash at its end.
pub fn public_prefix(settings: &Settings) -> &str {
    settings.public_url.as_ref().map_or("", |url| url.path().trim_end_matches('/'))
}

/// The URL or path under which a legacy SSE client is told to POST, with no slash at its end.
///
/// Clients refuse an endpoint on another origin, so it names none unless `sse_base_url` does.
pub fn sse_base(settings: &Settings) -> &str {
    settings.sse_base.as_deref().unwrap_or_else(|| public_prefix(settings))
}

/// The path of [`sse_base`].
pub fn sse_prefix(settings: &Settings) -> &str {
    let base = sse_base(settings);
    let path = match base.split_once("://") {
        Some((_, after_scheme)) => after_scheme.find('/').map_or("", |at| &after_scheme[at..]),
        None => base,
    };
    path.trim_end_matches('/')
}

/// Whether anything suggests that the browser used HTTPS, so that a cookie must be `Secure`.
///
/// A missing `Secure` exposes the cookie, so this also takes hints that are too weak to build a
/// URL from: `Origin` gives the scheme of the page, which may be another site's.
pub fn may_be_https(settings: &Settings, headers: &HeaderMap) -> bool {
    let is_for_public_https_url = settings.public_url.as_ref().is_some_and(|url| {
        url.scheme() == "https" && url.authority() == header_text(headers, HOST)
    });
    came_over_https(settings, headers)
        || is_for_public_https_url
        || header_text(headers, ORIGIN).starts_with("https:")
}

/// Without `tls`, only a proxy can tell. Its header is taken from any sender, trusted or not,
/// because a false one changes nothing but that sender's own response.
pub(super) fn came_over_https(settings: &Settings, headers: &HeaderMap) -> bool {
    settings.tls.is_some() || header_text(headers, "x-forwarded-proto") == "https"
}

fn configured_url(settings: &Settings) -> Option<&str> {
    settings.public_url.as_ref().map(|url| url.as_str().trim_end_matches('/'))
}

/// Empty if the header is missing or is not text.
pub(super) fn header_text(headers: &HeaderMap, name: impl AsHeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
