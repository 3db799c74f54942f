//! Dynamic client registration (RFC 7591). Nothing is stored: the id is the client, signed.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::client::{Client, ClientMetadata};
use super::error::OAuthError;
use super::metadata::GRANT_TYPES;
use super::redirect::RedirectUri;
use crate::config::OAuthServer;
use crate::protocol::{Json, clip};
use crate::secret::Signer;
use crate::util::random_bytes;

/// Part of the ids' format: changing it would make every client register again.
const SIGNING_CONTEXT: &[u8] = b"client id";
/// Makes each registration a client of its own, even with the same metadata.
const SALT_SIZE: usize = 8;
/// The id travels in URLs, and in a cookie during a sign-in through `oidc`.
const MAX_CLIENT_SIZE: usize = 1024;

pub fn register(signer: &Signer, server: &OAuthServer, body: &[u8]) -> Result<Value, OAuthError> {
    let invalid = |message: String| OAuthError::new("invalid_client_metadata", message);
    let metadata: ClientMetadata = serde_json::from_slice(body)
        .map_err(|error| invalid(format!("The body is not a client's metadata: {error}")))?;
    if !metadata.uses_code_flow() {
        return Err(invalid("Only the authorization_code flow is supported".into()));
    }
    let client = Client {
        name: metadata.name().unwrap_or_else(|| "An unnamed client".into()),
        redirect_uris: allowed_uris(server, metadata.redirect_uris.unwrap_or_default())?,
        publisher: None,
    };
    let json = Json::of(&client);
    if json.as_bytes().len() > MAX_CLIENT_SIZE {
        return Err(invalid(format!(
            "The name and redirect_uris are over {MAX_CLIENT_SIZE} bytes"
        )));
    }
    let payload = [&random_bytes::<SALT_SIZE>(), json.as_bytes()].concat();
    // A server may replace what was asked for. A secret that anybody can get would prove nothing.
    Ok(json!({
        "client_id": signer.sign(SIGNING_CONTEXT, &payload),
        "client_id_issued_at": Timestamp::now().as_second(),
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }))
}

pub fn registered_client(signer: &Signer, id: &str) -> Option<Client> {
    let payload = signer.verify(SIGNING_CONTEXT, id.as_bytes())?;
    serde_json::from_slice(payload.get(SALT_SIZE..)?).ok()
}

/// A client may register several and use one, so those that the files rule out are only left out.
fn allowed_uris(server: &OAuthServer, uris: Vec<String>) -> Result<Vec<String>, OAuthError> {
    let invalid = |message: String| OAuthError::new("invalid_redirect_uri", message);
    if uris.is_empty() {
        return Err(invalid("A client needs redirect_uris".into()));
    }
    let mut allowed = Vec::new();
    for text in uris {
        let uri = RedirectUri::parse(&text)
            .map_err(|why| invalid(format!("The redirect URI `{}` {why}", clip(&text))))?;
        if server.allows_redirect(&uri.url) {
            allowed.push(text);
        }
    }
    if allowed.is_empty() {
        return Err(invalid("No redirect URI is in oauth_server.allowed_redirects".into()));
    }
    Ok(allowed)
}
