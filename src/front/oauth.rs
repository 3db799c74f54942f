//! Telling clients which identity provider's tokens open the MCP routes (RFC 9728).

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use percent_encoding::utf8_percent_encode;
use serde_json::json;

use super::router::{Route, route};
use crate::config::Settings;
use crate::http::{json_response, request_base_url};
use crate::outbound::COMPONENT;

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

/// The answer to a request for `path`, if that is some endpoint's metadata.
pub fn resource_metadata(settings: &Settings, head: &Parts) -> Option<Response<Bytes>> {
    let headers = &head.headers;
    let path = head.uri.path().trim_end_matches('/');
    let oidc = settings.oidc.as_ref()?;
    // The prefix of `public_url` may come before the well-known part or after it.
    let (route, server) = match path.split_once(WELL_KNOWN)?.1 {
        "" | "/" => (Route::Streamable, ""),
        endpoint => route(settings, endpoint)?,
    };
    // Any name gets an answer, so that nobody learns here which servers there are.
    let mut document = json!({
        "resource": request_base_url(settings, headers) + &endpoint(settings, route, server),
        "authorization_servers": [oidc.issuer],
        "bearer_methods_supported": ["header"],
    });
    if !oidc.scopes.is_empty() {
        document["scopes_supported"] = json!(oidc.scopes);
    }
    Some(json_response(StatusCode::OK, document.to_string()))
}

/// The `WWW-Authenticate` of a 401.
pub fn challenge(
    settings: &Settings,
    headers: &HeaderMap,
    route: Route,
    server: &str,
) -> Option<HeaderValue> {
    let oidc = settings.oidc.as_ref()?;
    let (base, endpoint) = (request_base_url(settings, headers), endpoint(settings, route, server));
    let mut challenge = format!(r#"Bearer resource_metadata="{base}{WELL_KNOWN}{endpoint}""#);
    if !oidc.scopes.is_empty() {
        challenge += &format!(r#", scope="{}""#, oidc.scopes.join(" "));
    }
    if headers.contains_key(AUTHORIZATION) {
        challenge += r#", error="invalid_token""#;
    }
    challenge.try_into().ok()
}

fn endpoint(settings: &Settings, route: Route, server: &str) -> String {
    let root = if route == Route::Streamable { &settings.http_path } else { "/sse" };
    match server {
        "" => root.into(),
        _ => format!("{root}/{}", utf8_percent_encode(server, COMPONENT)),
    }
}
