//! Telling clients which identity provider's tokens the MCP endpoints take (RFC 9728).

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::json;

use super::endpoint::{Endpoint, Route};
use crate::config::Settings;
use crate::http::{json_response, request_base_url};

const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// The response to a request for an endpoint's metadata. `None` for any other request.
///
/// It answers for any server's name, so that it does not reveal which servers exist.
pub fn resource_metadata(settings: &Settings, head: &Parts) -> Option<Response<Bytes>> {
    let oidc = settings.oidc.as_ref()?;
    // The prefix of `public_url` may come before the well-known part or after it.
    let (_, endpoint_path) = head.uri.path().trim_end_matches('/').split_once(METADATA_PATH)?;
    let endpoint = if endpoint_path.is_empty() {
        Endpoint { route: Route::Streamable, server: None }
    } else {
        Endpoint::find(settings, endpoint_path)?
    };
    let mut document = json!({
        "resource": request_base_url(settings, &head.headers) + &endpoint.connect_path(settings),
        "authorization_servers": [oidc.issuer],
        "bearer_methods_supported": ["header"],
    });
    if !oidc.scopes.is_empty() {
        document["scopes_supported"] = json!(oidc.scopes);
    }
    Some(json_response(StatusCode::OK, document.to_string()))
}

/// The `WWW-Authenticate` value that points a client to the metadata. `None` without `oidc`.
pub fn challenge(
    settings: &Settings,
    headers: &HeaderMap,
    endpoint: Endpoint,
) -> Option<HeaderValue> {
    let oidc = settings.oidc.as_ref()?;
    let base_url = request_base_url(settings, headers);
    let path = endpoint.connect_path(settings);
    let mut challenge = format!(r#"Bearer resource_metadata="{base_url}{METADATA_PATH}{path}""#);
    if !oidc.scopes.is_empty() {
        challenge += &format!(r#", scope="{}""#, oidc.scopes.join(" "));
    }
    if headers.contains_key(AUTHORIZATION) {
        challenge += r#", error="invalid_token""#;
    }
    challenge.try_into().ok()
}
