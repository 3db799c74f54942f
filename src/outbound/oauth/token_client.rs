//! The three grants that get tokens from a provider: authorization code, client credentials and
//! refresh token.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use parking_lot::Mutex;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, ClientCredentialsConfig, CredentialStore,
    InMemoryCredentialStore, OAuthClientConfig, OAuthTokenResponse, StoredCredentials,
};
use serde_json::json;
use url::Url;

use super::form::with_fields;
use super::profile::Profile;
use super::sign_in::{SignIn, Tokens};
use super::token_transport::TokenTransport;
use super::transport::OAuthTransport;
use crate::secret::Secret;

/// rmcp, set up for one client at one provider. Each grant returns the sign-in with new tokens.
pub struct TokenClient {
    manager: AuthorizationManager,
    transport: Arc<TokenTransport>,
    sign_in: SignIn,
}

impl TokenClient {
    /// Only the authorization code grant needs a `redirect_uri`.
    pub async fn new(
        profile: &Profile,
        transport: OAuthTransport,
        sign_in: &SignIn,
        redirect_uri: Option<&str>,
    ) -> Result<Self> {
        let client_secret = match &sign_in.client_secret {
            Some(registered) => Some(Secret::new(registered.as_str())),
            None => profile.settings.client_secret.clone(),
        };
        let redirect_uri = redirect_uri.unwrap_or(profile.url.as_str());
        let mut client = OAuthClientConfig::new(&sign_in.client_id, redirect_uri);
        client.client_secret = client_secret.as_ref().map(|secret| secret.expose().into());

        let transport = Arc::new(TokenTransport {
            transport,
            resource: sign_in.provider.resource.clone(),
            client_id: sign_in.client_id.clone(),
            client_secret,
            last_error: Mutex::default(),
        });
        let mut manager = AuthorizationManager::new_with_oauth_http_client(
            profile.url.clone(),
            transport.clone(),
        )
        .await?;
        manager.set_metadata(sign_in.provider.metadata.clone());
        manager.configure_client(client)?;
        Ok(Self { manager, transport, sign_in: sign_in.clone() })
    }

    /// Where a person gives their consent, with a new `state` and PKCE challenge.
    pub async fn authorization_url(&self) -> Result<Url> {
        let url = self.manager.get_authorization_url(&self.sign_in.scope_names()).await?;
        let mut url = Url::parse(&url)?;
        // As in token requests, `resource` is sent as the server spells it, or not at all.
        let resource = ("resource", self.sign_in.provider.resource.as_deref());
        let query = with_fields(url.query().unwrap_or_default().as_bytes(), &[resource]);
        url.set_query(Some(&query));
        Ok(url)
    }

    /// `issuer` is the redirect's `iss` (RFC 9207), which rmcp compares with the provider's.
    pub async fn exchange_code(
        &self,
        code: &str,
        state: &str,
        issuer: Option<&str>,
    ) -> Result<SignIn> {
        // Endpoints that only the configuration names come with no issuer to compare.
        let issuer = if self.sign_in.provider.metadata.issuer.is_some() { issuer } else { None };
        let requested_at = Timestamp::now();
        let result = self.manager.exchange_code_for_token_with_issuer(code, state, issuer).await;
        self.sign_in_with(result, requested_at)
    }

    pub async fn exchange_client_credentials(&self) -> Result<SignIn> {
        let secret =
            self.transport.client_secret.as_ref().context("this grant needs client_secret")?;
        let grant = ClientCredentialsConfig::ClientSecret {
            client_id: self.sign_in.client_id.clone(),
            client_secret: secret.expose().into(),
            scopes: self.sign_in.scopes.clone(),
            // `TokenTransport` replaces or removes it.
            resource: Some(String::new()),
        };
        let requested_at = Timestamp::now();
        let result = self.manager.exchange_client_credentials(&grant).await;
        self.sign_in_with(result, requested_at)
    }

    /// The result has no tokens if the provider says for certain that the sign-in is over.
    pub async fn refresh(mut self, refresh_token: &str) -> Result<SignIn> {
        let store = self.credential_store(refresh_token).await?;
        self.manager.set_credential_store(store);
        let requested_at = Timestamp::now();
        match self.manager.refresh_token().await {
            Err(error) if self.ends_sign_in(&error) => Ok(SignIn { tokens: None, ..self.sign_in }),
            result => self.sign_in_with(result, requested_at),
        }
    }

    /// A store that holds only `refresh_token`, since rmcp takes the token from nowhere else.
    async fn credential_store(&self, refresh_token: &str) -> Result<InMemoryCredentialStore> {
        let tokens = serde_json::from_value(
            json!({"access_token": "", "token_type": "bearer", "refresh_token": refresh_token}),
        )?;
        let metadata = &self.sign_in.provider.metadata;
        let issuer = metadata.issuer.as_ref().unwrap_or(&metadata.token_endpoint);
        let credentials =
            StoredCredentials::new(self.sign_in.client_id.clone(), tokens, vec![], None)
                .with_issuer(Some(issuer.clone()));
        let store = InMemoryCredentialStore::new();
        store.save(credentials).await?;
        Ok(store)
    }

    /// Whether a failed refresh can never succeed later.
    fn ends_sign_in(&self, error: &AuthError) -> bool {
        match error {
            AuthError::TokenRefreshRejected(_) => true,
            // rmcp gives this OAuth error only as text. A wrong secret in the configuration can be
            // corrected. Without one, the provider has forgotten the client.
            AuthError::TokenRefreshFailed(reason) => {
                reason.contains("response: invalid_client") && !self.uses_configured_secret()
            }
            _ => false,
        }
    }

    fn uses_configured_secret(&self) -> bool {
        self.sign_in.client_secret.is_none() && self.transport.client_secret.is_some()
    }

    /// The sign-in with the tokens that a grant returned.
    fn sign_in_with(
        &self,
        result: Result<OAuthTokenResponse, AuthError>,
        requested_at: Timestamp,
    ) -> Result<SignIn> {
        let response = result.map_err(|error| {
            let transport_error = self.transport.last_error.lock().take();
            transport_error.unwrap_or_else(|| anyhow!("{error}"))
        })?;
        let tokens = Tokens::new(&response, requested_at)?;
        Ok(SignIn { tokens: Some(tokens), ..self.sign_in.clone() })
    }
}
