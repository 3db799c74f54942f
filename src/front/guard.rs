//! Keeping web pages from using a browser to reach the gateway.

use std::net::IpAddr;

use http::header::{self, HOST, ORIGIN};
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::config::Settings;
use crate::identity::Refusal;
use crate::protocol::clip;
use crate::util::is_loopback;

/// A host without its port or an IPv6 address's brackets.
fn name_of(authority: &str) -> &str {
    let name = match authority.rsplit_once(':') {
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => authority,
    };
    name.trim_start_matches('[').trim_end_matches(']')
}

fn is_listed(list: &[String], spellings: &[&str]) -> bool {
    let is_one = |entry: &str| {
        spellings.iter().any(|it| it.eq_ignore_ascii_case(entry.trim_end_matches('/')))
    };
    list.iter().any(|entry| entry == "*" || is_one(entry))
}

/// Returns the origin if it is another site's that the files allow, and so needs CORS headers.
pub fn check(
    settings: &Settings,
    listens_on_loopback: bool,
    headers: &HeaderMap,
) -> Result<Option<HeaderValue>, Refusal> {
    let refuse = |what: &str, value: &str, setting: &str| {
        let message = format!(
            "The {what} {:?} is not allowed; add it to `{setting}`, or set `public_url`",
            clip(value)
        );
        Err(Refusal::new(StatusCode::FORBIDDEN, message))
    };
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let (name, public) = (name_of(host), settings.public_url.as_ref());
    let is_ours = is_loopback(name)
        // Rebinding needs a name, so an address is safe wherever it could be the gateway's own.
        || !listens_on_loopback && name.parse::<IpAddr>().is_ok()
        || public.and_then(|url| url.host_str()).is_some_and(|it| name_of(it).eq_ignore_ascii_case(name))
        || is_listed(&settings.allowed_hosts, &[host, name]);
    if !is_ours {
        return refuse("Host", host, "allowed_hosts");
    }
    let Some(value) = headers.get(ORIGIN) else { return Ok(None) };
    let origin = value.to_str().unwrap_or_default();
    if is_listed(&settings.allowed_origins, &[origin]) {
        return Ok(Some(value.clone()));
    }
    let authority = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
    // With any host allowed, a rebound name would vouch for itself.
    let is_same =
        |it: &str| it.eq_ignore_ascii_case(host) && !is_listed(&settings.allowed_hosts, &[]);
    let is_ours = authority
        .is_some_and(|it| is_same(it) || is_loopback(name) && is_loopback(name_of(it)))
        || public.is_some_and(|url| url.origin().ascii_serialization() == origin);
    if is_ours { Ok(None) } else { refuse("Origin", origin, "allowed_origins") }
}

pub fn allow_origin(
    origin: HeaderValue,
    asked_headers: Option<HeaderValue>,
    response: &mut HeaderMap,
) {
    let text = HeaderValue::from_static;
    response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.insert(header::VARY, text("Origin"));
    response.insert(header::ACCESS_CONTROL_ALLOW_METHODS, text("GET, POST, DELETE"));
    response.insert(
        header::ACCESS_CONTROL_EXPOSE_HEADERS,
        text("Mcp-Session-Id, WWW-Authenticate, Retry-After"),
    );
    response.extend(asked_headers.map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked)));
}
