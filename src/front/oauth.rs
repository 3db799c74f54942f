//! Telling clients whose tokens the MCP endpoints take (RFC 9728).

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};
use serde_json::json;

use super::endpoint::{Endpoint, Route};
use crate::config::Settings;
use crate::http::{json_response, request_base_url};

const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// The response to a request for an endpoint's metadata. `None` for any other request.
///
/// It answers for any server's name, so that it does not reveal which servers exist.
pub fn resource_metadata(settings: &Settings, head: &Parts) -> Option<Response<Bytes>> {
    if !settings.takes_tokens() {
        return None;
    }
    // The prefix of `public_url` may come before the well-known part or after it.
    let (_, endpoint_path) = head.uri.path().trim_end_matches('/').split_once(METADATA_PATH)?;
    let endpoint = if endpoint_path.is_empty() {
        Endpoint { route: Route::Streamable, server: None }
    } else {
        Endpoint::find(settings, endpoint_path)?
    };
    let base_url = request_base_url(settings, &head.headers);
    let slash = if endpoint_path.is_empty() { "" } else { final_slash(head) };
    // Remora comes first, because some clients read no further.
    let own = settings.oauth_server.as_ref().map(|_| &base_url);
    let provider = settings.token_provider().map(|(oidc, _)| &oidc.issuer);
    let mut document = json!({
        "resource": format!("{base_url}{}{slash}", endpoint.connect_path(settings)),
        "authorization_servers": own.into_iter().chain(provider).collect::<Vec<_>>(),
        "bearer_methods_supported": ["header"],
    });
    if let Some(scopes) = provider_scopes(settings) {
        document["scopes_supported"] = json!(scopes);
    }
    Some(json_response(StatusCode::OK, document.to_string()))
}

/// The `WWW-Authenticate` value that points a client to the metadata, if there is any.
pub fn challenge(settings: &Settings, head: &Parts, endpoint: Endpoint) -> Option<HeaderValue> {
    if !settings.takes_tokens() {
        return None;
    }
    let base_url = request_base_url(settings, &head.headers);
    let path = endpoint.connect_path(settings) + final_slash(head);
    let mut challenge = format!(r#"Bearer resource_metadata="{base_url}{METADATA_PATH}{path}""#);
    if let Some(scopes) = provider_scopes(settings) {
        challenge += &format!(r#", scope="{}""#, scopes.join(" "));
    }
    if head.headers.contains_key(AUTHORIZATION) {
        challenge += r#", error="invalid_token""#;
    }
    challenge.try_into().ok()
}

/// What clients must ask the provider for. Remora's own server has no scopes.
fn provider_scopes(settings: &Settings) -> Option<&[String]> {
    let (oidc, _) = settings.token_provider()?;
    if oidc.scopes.is_empty() { None } else { Some(&oidc.scopes) }
}

/// Clients compare `resource` with the URL as it was typed.
fn final_slash(head: &Parts) -> &'static str {
    if head.uri.path().ends_with('/') { "/" } else { "" }
}
