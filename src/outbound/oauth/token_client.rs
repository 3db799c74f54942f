//! The three grants that get tokens from a provider: authorization code, client credentials and
//! refresh token.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use parking_lot::Mutex;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, ClientCredentialsConfig, CredentialStore,
    InMemoryCredentialStore, InMemoryStateStore, OAuthClientConfig, OAuthTokenResponse,
    StoredCredentials,
};
use serde_json::json;
use url::Url;

use super::dialect::{are_entra_aliases, offline_fields};
use super::form::with_fields;
use super::profile::Profile;
use super::refusal::Refusal;
use super::sign_in::{SignIn, Tokens};
use super::token_transport::TokenTransport;
use super::transport::OAuthTransport;
use crate::secret::Secret;

/// rmcp, set up for one client at one provider. Each grant returns the sign-in with new tokens.
pub struct TokenClient {
    manager: AuthorizationManager,
    /// Where rmcp keeps the PKCE verifier from the authorization URL to the code.
    pub states: InMemoryStateStore,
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
            fields: token_fields(profile, sign_in),
            client_id: sign_in.client_id.clone(),
            client_secret,
            sends_secret_in_form: sign_in.sends_secret_in_form.into(),
            last_error: Mutex::default(),
        });
        let mut manager = AuthorizationManager::new_with_oauth_http_client(
            profile.url.clone(),
            transport.clone(),
        )
        .await?;
        manager.set_metadata(sign_in.provider.metadata.clone());
        manager.configure_client(client)?;
        let states = InMemoryStateStore::new();
        manager.set_state_store(states.clone());
        Ok(Self { manager, states, transport, sign_in: sign_in.clone() })
    }

    /// Where a person gives their consent, with a new `state` and PKCE challenge.
    pub async fn authorization_url(&self, profile: &Profile) -> Result<Url> {
        let url = self.manager.get_authorization_url(&self.sign_in.scope_names()).await?;
        let mut url = Url::parse(&url)?;
        let SignIn { provider, scopes, .. } = &self.sign_in;
        let mut fields = BTreeMap::from([("resource", provider.resource.as_deref())]);
        if profile.wants_refresh_token() {
            for &(name, value) in offline_fields(&provider.metadata, scopes) {
                // The file's `auth_url` may have its own value.
                if !url.query_pairs().any(|(given, _)| given == name) {
                    fields.insert(name, Some(value));
                }
            }
        }
        fields.extend(profile.params());
        let query = url.query().unwrap_or_default().as_bytes();
        let query = with_fields(query, &Vec::from_iter(fields));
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
        let issuer = match (self.sign_in.provider.metadata.issuer.as_deref(), issuer) {
            // Endpoints that only the configuration names come with no issuer to compare.
            (None, _) => None,
            (Some(own), Some(named)) if is_any_tenant(own) && are_entra_aliases(own, named) => {
                Some(own)
            }
            (Some(_), named) => named,
        };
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
        let result = self.manager.refresh_token().await;
        match self.sign_in_with(result, requested_at) {
            Err(error) if error.downcast_ref().is_some_and(|it| self.ends_sign_in(it)) => {
                Ok(SignIn { tokens: None, ended_because: Some(error.to_string()), ..self.sign_in })
            }
            result => result,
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
    fn ends_sign_in(&self, refusal: &Refusal) -> bool {
        // A wrong secret in the configuration can be corrected. Without one, the provider has
        // forgotten the client.
        refusal.is_dead_token() || refusal.is_wrong_client() && !self.uses_configured_secret()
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
        // Through serde, because the response's getters need a trait of the `oauth2` crate.
        let reply = serde_json::from_value(serde_json::to_value(response)?)?;
        let tokens = Tokens::new(reply, requested_at)?;
        let sends_secret_in_form = self.transport.sends_secret_in_form.load(Ordering::Relaxed);
        Ok(SignIn { tokens: Some(tokens), sends_secret_in_form, ..self.sign_in.clone() })
    }
}

/// What to set in rmcp's token requests, or to remove from them.
fn token_fields(profile: &Profile, sign_in: &SignIn) -> Vec<(String, Option<String>)> {
    // Exactly as the server spells it. rmcp would normalize it, and can never leave it out.
    let mut fields = vec![("resource".into(), sign_in.provider.resource.clone())];
    if let Some(scope) = &sign_in.repeated_scope {
        fields.push(("scope".into(), Some(scope.clone())));
    }
    // The other grant has sent them in its authorization URL.
    if profile.settings.client_credentials {
        fields.extend(profile.params().map(|(name, value)| (name.into(), value.map(String::from))));
    }
    fields
}

/// Whether an issuer is Entra's for people of any tenant, whose redirects name their own.
fn is_any_tenant(issuer: &str) -> bool {
    issuer.contains("{tenantid}")
}
