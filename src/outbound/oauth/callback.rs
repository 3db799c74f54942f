//! Where a provider sends the browser at the end of a login, and the page that it is shown there.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Response, StatusCode};

use crate::config::Settings;

pub const CALLBACK_PATH: &str = "/oauth/callback";

/// The callback of the gateway that listens on `address`, as a browser reaches it.
pub fn redirect_uri(settings: &Settings, address: SocketAddr) -> String {
    match &settings.public_url {
        Some(url) => format!("{}{CALLBACK_PATH}", url.as_str().trim_end_matches('/')),
        None => local_redirect_uri(address),
    }
}

/// The callback on loopback, the only place where providers accept plain HTTP. A browser on another
/// machine cannot reach it, so its user has to paste the redirect.
pub fn local_redirect_uri(mut address: SocketAddr) -> String {
    if !address.ip().is_loopback() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}{CALLBACK_PATH}")
}

/// The page is plain text, because an error may quote the provider.
pub fn callback_page(outcome: Result<String>) -> Response<String> {
    let (status, text) = match outcome {
        Ok(summary) => (StatusCode::OK, format!("{summary}. You can close this page.\n")),
        Err(error) => (StatusCode::BAD_REQUEST, format!("The sign-in failed: {error:#}\n")),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    for (name, value) in [
        (CONTENT_TYPE, "text/plain; charset=utf-8"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "no-referrer"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
