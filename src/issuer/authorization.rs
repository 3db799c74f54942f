//! A client's authorization request, and the redirect that answers it.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;

use super::client::Client;
use super::client_document::is_document_url;
use super::error::OAuthError;
use super::redirect::RedirectUri;
use super::registration::registered_client;
use super::resource::endpoint_of;
use super::service::Issuer;
use crate::config::{OAuthServer, Settings, UserAccount};
use crate::http::Params;
use crate::identity::is_code_challenge;
use crate::protocol::clip;
use crate::state::{GrantId, GrantTerms, GrantedClient, Narrowing, SignedInBy};

/// It has been checked, and waits for a person's decision.
pub struct AuthorizationRequest {
    pub client: Client,
    /// The name after `/mcp/`, if the client asks for that endpoint alone.
    pub endpoint: Option<String>,
    client_id: String,
    challenge: String,
    lifetime: Duration,
    reply_to: ReplyTo,
}

struct ReplyTo {
    uri: RedirectUri,
    state: Option<String>,
    issuer: String,
}

pub enum AuthorizationError {
    /// For the person. The client is not told, since its address cannot be trusted.
    Shown(String),
    /// The URL that tells the client.
    Redirect(String),
}

impl AuthorizationRequest {
    pub fn redirect_uri(&self) -> &RedirectUri {
        &self.reply_to.uri
    }

    /// The URL that tells the client that the person said no.
    pub fn deny(&self) -> String {
        self.reply_to.error_url(&OAuthError::new("access_denied", "The person declined"))
    }
}

impl ReplyTo {
    fn url(&self, fields: &[(&str, &str)]) -> String {
        let mut fields = fields.to_vec();
        fields.extend(self.state.as_deref().map(|state| ("state", state)));
        // RFC 9207: it lets a client that uses several servers tell whose answer this is.
        fields.push(("iss", &self.issuer));
        self.uri.with_query(&fields)
    }

    fn error_url(&self, error: &OAuthError) -> String {
        self.url(&[("error", error.code), ("error_description", &error.description())])
    }
}

impl Issuer {
    /// `issuer` is the gateway's base URL, and `browser` the address that the request came from.
    pub async fn read_authorization(
        &self,
        (settings, server): (&Settings, &OAuthServer),
        issuer: String,
        query: &Params,
        browser: IpAddr,
    ) -> Result<AuthorizationRequest, AuthorizationError> {
        use AuthorizationError::{Redirect, Shown};
        if let Some(name) = query.find_repeated(&["client_id", "redirect_uri", "state"]) {
            return Err(Shown(format!("The request has `{name}` more than once")));
        }
        let client_id = query.get("client_id");
        let client = self.find_client(server, client_id, browser).await.map_err(Shown)?;
        let uri = redirect_uri(server, &client, query).map_err(Shown)?;
        // Anybody can register any address, so a redirect that no person has chosen would make the
        // gateway an open redirector (RFC 9700, section 4.11.2).
        let is_trusted = uri.is_loopback() || server.allowed_redirects.is_some();
        let reply_to =
            ReplyTo { uri, state: query.get_non_empty("state").map(String::from), issuer };
        match check_parameters(settings, &reply_to.issuer, query) {
            Ok(endpoint) => Ok(AuthorizationRequest {
                client,
                endpoint,
                client_id: client_id.into(),
                challenge: query.get("code_challenge").into(),
                lifetime: server.sign_in_lifetime,
                reply_to,
            }),
            Err(error) if is_trusted => Err(Redirect(reply_to.error_url(&error))),
            Err(error) => Err(Shown(error.message)),
        }
    }

    /// The URL that brings the client its code.
    pub async fn allow(
        &self,
        request: AuthorizationRequest,
        (user, account): (&str, UserAccount),
        signed_in_by: SignedInBy,
        narrowing: Narrowing,
    ) -> std::io::Result<String> {
        let AuthorizationRequest { client, endpoint, client_id, challenge, lifetime, reply_to } =
            request;
        self.documents.note_sign_in(&client_id);
        let created = account.issue_time(Timestamp::now());
        let mut expires = created.checked_add(lifetime).unwrap_or(Timestamp::MAX);
        if let Some(unlisted) = signed_in_by.unlisted() {
            expires = expires.min(unlisted.expires());
        }
        let redirect_uri = reply_to.uri.text.clone();
        let terms = GrantTerms {
            id: GrantId::random(),
            user: user.into(),
            account: account.number,
            signed_in_by,
            client: GrantedClient { id: client_id, name: client.name, redirect_uri },
            endpoint,
            narrowing,
            created,
            expires,
        };
        Ok(reply_to.url(&[("code", &self.codes.issue(terms, challenge).await?)]))
    }

    async fn find_client(
        &self,
        server: &OAuthServer,
        id: &str,
        browser: IpAddr,
    ) -> Result<Client, String> {
        if is_document_url(id) {
            let found = self.documents.get(server, id, browser).await;
            return found.map_err(|why| {
                format!("The client's document `{}` cannot be used: {why}", clip(id))
            });
        }
        registered_client(&self.tokens.signer, id).ok_or_else(|| {
            "This client is not registered here; remove the gateway from it, and add it again with \
             its URL alone"
                .into()
        })
    }
}

fn redirect_uri(
    server: &OAuthServer,
    client: &Client,
    query: &Params,
) -> Result<RedirectUri, String> {
    let text = match (query.get_non_empty("redirect_uri"), &client.redirect_uris[..]) {
        (Some(text), _) => text,
        (None, [only]) => only,
        (None, _) => return Err("The request has no `redirect_uri`".into()),
    };
    let refusal = |why| format!("The redirect URI `{}` {why}", clip(text));
    let uri = RedirectUri::parse(text).map_err(refusal)?;
    if !client.redirect_uris.iter().any(|registered| uri.is_registered_as(registered)) {
        return Err(refusal("is not one of this client's"));
    }
    if !server.allows_redirect(&uri.url) {
        return Err(refusal("is not in `oauth_server.allowed_redirects`"));
    }
    Ok(uri)
}

/// Returns the endpoint that is asked for. `scope` is ignored: the person and the files decide.
fn check_parameters(
    settings: &Settings,
    issuer: &str,
    query: &Params,
) -> Result<Option<String>, OAuthError> {
    let single = ["response_type", "code_challenge", "code_challenge_method", "resource"];
    if let Some(name) = query.find_repeated(&single) {
        return Err(OAuthError::invalid_request(format!(
            "The request has `{name}` more than once"
        )));
    }
    if query.get("response_type") != "code" {
        return Err(OAuthError::new("unsupported_response_type", "`response_type` must be `code`"));
    }
    if query.get("code_challenge_method") != "S256"
        || !is_code_challenge(query.get("code_challenge"))
    {
        return Err(OAuthError::invalid_request("PKCE is required, with the method S256"));
    }
    match query.get_non_empty("resource") {
        Some(resource) => endpoint_of(settings, issuer, resource),
        None => Ok(None),
    }
}
