//! The `Host` and `Origin` checks, which keep foreign web pages from reaching the gateway.

use std::net::IpAddr;

use http::header::{self, HOST, ORIGIN};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::error::HttpError;
use super::public_url::{came_over_https, header_text};
use crate::config::Settings;
use crate::protocol::clip;
use crate::util::{is_loopback, strip_port};

/// Browsers set these two themselves, and a page cannot override them.
const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
const FETCH_MODE: HeaderName = HeaderName::from_static("sec-fetch-mode");

/// Whether the response to a request that passed the checks needs CORS headers.
pub struct Cors {
    /// The request's `Origin`, if `allowed_origins` is what let it in.
    allowed_origin: Option<HeaderValue>,
}

impl Cors {
    pub fn is_cross_origin(&self) -> bool {
        self.allowed_origin.is_some()
    }

    /// Lets the page read the response. Does nothing unless the request is cross-origin.
    pub fn add_headers(self, request: &HeaderMap, response: &mut HeaderMap) {
        let Some(origin) = self.allowed_origin else { return };
        let text = HeaderValue::from_static;
        response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        response.insert(header::VARY, text("Origin"));
        response.insert(header::ACCESS_CONTROL_ALLOW_METHODS, text("GET, POST, DELETE"));
        response.insert(
            header::ACCESS_CONTROL_EXPOSE_HEADERS,
            text("Mcp-Session-Id, WWW-Authenticate, Retry-After"),
        );
        if let Some(requested) = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
            response.append(header::ACCESS_CONTROL_ALLOW_HEADERS, requested.clone());
        }
    }
}

/// Refuses a `Host` or an `Origin` that is neither the gateway's own nor listed in the settings.
pub fn check(
    settings: &Settings,
    headers: &HeaderMap,
    listens_on_loopback: bool,
) -> Result<Cors, HttpError> {
    let host = header_text(headers, HOST);
    if !is_allowed_host(settings, host, listens_on_loopback) {
        return Err(not_allowed("Host", host, "allowed_hosts"));
    }
    let Some(origin_header) = headers.get(ORIGIN) else {
        if is_fetched_by_foreign_page(headers) {
            let message = "A page of another origin made this request without naming its Origin; \
                           use CORS, and add the origin to `allowed_origins`";
            return Err(HttpError::new(StatusCode::FORBIDDEN, message));
        }
        return Ok(Cors { allowed_origin: None });
    };
    let origin = origin_header.to_str().unwrap_or_default();
    if is_listed(&settings.allowed_origins, origin) {
        Ok(Cors { allowed_origin: Some(origin_header.clone()) })
    } else if is_own_origin(settings, origin, headers) {
        Ok(Cors { allowed_origin: None })
    } else {
        Err(not_allowed("Origin", origin, "allowed_origins"))
    }
}

/// Stops DNS rebinding, in which a page's own host name is made to resolve to the gateway.
fn is_allowed_host(settings: &Settings, host: &str, listens_on_loopback: bool) -> bool {
    let name = host_name(host);
    if is_loopback(name) {
        return true;
    }
    // Rebinding needs a name, so any address is safe. On loopback, though, no other can be right.
    if !listens_on_loopback && name.parse::<IpAddr>().is_ok() {
        return true;
    }
    let public_host = settings.public_url.as_ref().and_then(|url| url.host_str());
    public_host.is_some_and(|public_host| host_name(public_host).eq_ignore_ascii_case(name))
        || is_listed(&settings.allowed_hosts, host)
        || is_listed(&settings.allowed_hosts, name)
}

/// A `no-cors` GET, as for an image, has no `Origin`. Following a link to the gateway is no fetch.
fn is_fetched_by_foreign_page(headers: &HeaderMap) -> bool {
    matches!(header_text(headers, FETCH_SITE), "cross-site" | "same-site")
        && header_text(headers, FETCH_MODE) != "navigate"
}

/// Whether the page came from `public_url`, or from the scheme, host and port that this request
/// went to. Another port, or another name for loopback, may be another program's.
fn is_own_origin(settings: &Settings, origin: &str, headers: &HeaderMap) -> bool {
    let host = header_text(headers, HOST);
    if let Some(url) = &settings.public_url {
        if url.origin().ascii_serialization() == origin {
            return true;
        }
        // The same name over plain HTTP is not the gateway.
        if url.scheme() == "https" && url.authority().eq_ignore_ascii_case(host) {
            return false;
        }
    }
    // With any host allowed, a rebound name would be in both headers, and so always match.
    let allows_any_host = settings.allowed_hosts.iter().any(|entry| entry == "*");
    if allows_any_host && !is_loopback(host_name(host)) {
        return false;
    }
    let Some((scheme, authority)) = origin.split_once("://") else { return false };
    let is_https = came_over_https(settings, headers);
    let is_same_scheme = match scheme {
        "http" => !is_https,
        // Behind a TLS proxy that does not say so, only the browser knows the request's scheme.
        "https" => is_https || header_text(headers, FETCH_SITE) == "same-origin",
        _ => false,
    };
    is_same_scheme && authority.eq_ignore_ascii_case(host)
}

/// A host without its port or an IPv6 address's brackets.
fn host_name(authority: &str) -> &str {
    strip_port(authority).trim_start_matches('[').trim_end_matches(']')
}

fn is_listed(list: &[String], value: &str) -> bool {
    list.iter().any(|entry| entry == "*" || entry.trim_end_matches('/').eq_ignore_ascii_case(value))
}

fn not_allowed(header: &str, value: &str, setting: &str) -> HttpError {
    let message = format!(
        "The {header} {:?} is not allowed; add it to `{setting}`, or set `public_url`",
        clip(value)
    );
    HttpError::new(StatusCode::FORBIDDEN, message)
}
