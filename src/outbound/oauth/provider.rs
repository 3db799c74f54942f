//! A sign-in, and the requests to its provider that make and renew its tokens.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use jiff::{SignedDuration, Timestamp};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, ClientCredentialsConfig,
    CredentialStore, InMemoryCredentialStore, OAuthClientConfig, OAuthTokenResponse,
    StoredCredentials,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::transport::{TokenTransport, with_fields};
use super::{Profile, Transport};
use crate::secret::Secret;

/// A token is renewed this long before it expires, or halfway through a shorter life.
const MARGIN: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub struct Provider {
    pub metadata: AuthorizationMetadata,
    pub resource: Option<String>,
}

/// Everything that is kept between runs. A refresh needs no discovery, so a server cannot steer
/// a refresh token to another provider.
#[derive(Clone, Serialize, Deserialize)]
pub struct SignIn {
    pub provider: Provider,
    pub client_id: String,
    /// Only of a client that Remora registered. One from the files stays there.
    pub client_secret: Option<String>,
    /// What was asked for, and what the server has since said that it lacks.
    pub scopes: Vec<String>,
    /// `None` once the provider has ended the sign-in.
    pub tokens: Option<Tokens>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    pub renew_at: Timestamp,
    pub expires: Timestamp,
}

impl Tokens {
    /// The life is counted from when the token was asked for, which errs on the short side.
    fn new(response: &OAuthTokenResponse, asked: Timestamp) -> Result<Self> {
        #[derive(Deserialize)]
        struct Fields {
            access_token: String,
            refresh_token: Option<String>,
            expires_in: Option<u64>,
        }
        let fields: Fields = serde_json::from_value(serde_json::to_value(response)?)?;
        // Some providers say 0 of a token that never expires.
        let seconds = fields.expires_in.filter(|seconds| *seconds > 0).map(u32::try_from);
        let life =
            SignedDuration::from_secs(seconds.and_then(Result::ok).unwrap_or(u32::MAX).into());
        Ok(Self {
            access: fields.access_token,
            refresh: fields.refresh_token.filter(|token| !token.is_empty()),
            renew_at: asked.checked_add(life - MARGIN.min(life / 2))?,
            expires: asked.checked_add(life)?,
        })
    }
}

/// rmcp, set up for one client at one provider.
pub struct Exchange {
    manager: AuthorizationManager,
    transport: Arc<TokenTransport>,
    sign_in: SignIn,
}

impl Exchange {
    pub(super) async fn new(
        profile: &Profile,
        transport: Transport,
        sign_in: &SignIn,
        redirect_uri: Option<&str>,
    ) -> Result<Self> {
        let registered = sign_in.client_secret.as_deref().map(Secret::new);
        let transport = Arc::new(TokenTransport {
            transport,
            resource: sign_in.provider.resource.clone(),
            client_id: sign_in.client_id.clone(),
            client_secret: registered.or_else(|| profile.settings.client_secret.clone()),
            failure: None.into(),
        });
        let url = &profile.url;
        let mut manager =
            AuthorizationManager::new_with_oauth_http_client(url.clone(), transport.clone())
                .await?;
        manager.set_metadata(sign_in.provider.metadata.clone());
        let mut client =
            OAuthClientConfig::new(&sign_in.client_id, redirect_uri.unwrap_or(url.as_str()));
        client.client_secret = transport.client_secret.as_ref().map(|it| it.expose().into());
        manager.configure_client(client)?;
        Ok(Self { manager, transport, sign_in: sign_in.clone() })
    }

    /// Where a person gives their consent, with a new `state` and PKCE challenge.
    pub async fn authorization_url(&self) -> Result<Url> {
        let scopes: Vec<_> = self.sign_in.scopes.iter().map(String::as_str).collect();
        let mut url = Url::parse(&self.manager.get_authorization_url(&scopes).await?)?;
        let resource = ("resource", self.sign_in.provider.resource.as_deref());
        url.set_query(Some(&with_fields(url.query().unwrap_or_default().as_bytes(), &[resource])));
        Ok(url)
    }

    pub async fn redeem(&self, code: &str, state: &str, issuer: Option<&str>) -> Result<SignIn> {
        // Endpoints that only the file names come with no issuer to compare.
        let issuer = issuer.filter(|_| self.sign_in.provider.metadata.issuer.is_some());
        let asked = Timestamp::now();
        self.with(
            self.manager.exchange_code_for_token_with_issuer(code, state, issuer).await,
            asked,
        )
    }

    pub async fn client_credentials(&self) -> Result<SignIn> {
        let secret = self.transport.client_secret.as_ref();
        let grant = ClientCredentialsConfig::ClientSecret {
            client_id: self.sign_in.client_id.clone(),
            client_secret: secret.context("this grant needs client_secret")?.expose().into(),
            scopes: self.sign_in.scopes.clone(),
            // The transport fills it in.
            resource: Some(String::new()),
        };
        let asked = Timestamp::now();
        self.with(self.manager.exchange_client_credentials(&grant).await, asked)
    }

    /// The result has no tokens if the provider says for certain that the sign-in is over.
    pub async fn refresh(mut self, refresh_token: &str) -> Result<SignIn> {
        let SignIn { provider: Provider { metadata, .. }, client_id, .. } = &self.sign_in;
        let held =
            json!({"access_token": "", "token_type": "bearer", "refresh_token": refresh_token});
        let issuer = metadata.issuer.as_ref().unwrap_or(&metadata.token_endpoint);
        let held =
            StoredCredentials::new(client_id.clone(), serde_json::from_value(held)?, vec![], None);
        let store = InMemoryCredentialStore::new();
        store.save(held.with_issuer(Some(issuer.clone()))).await?;
        self.manager.set_credential_store(store);

        // A wrong secret in the files can be put right, but a forgotten registration cannot.
        let is_registered =
            self.sign_in.client_secret.is_some() || self.transport.client_secret.is_none();
        let asked = Timestamp::now();
        match self.manager.refresh_token().await {
            Err(AuthError::TokenRefreshRejected(_)) => {}
            Err(AuthError::TokenRefreshFailed(why))
                if is_registered && why.contains("response: invalid_client") => {}
            answer => return self.with(answer, asked),
        }
        Ok(SignIn { tokens: None, ..self.sign_in })
    }

    fn with(
        &self,
        answer: Result<OAuthTokenResponse, AuthError>,
        asked: Timestamp,
    ) -> Result<SignIn> {
        let explain =
            |error| self.transport.failure.lock().take().unwrap_or_else(|| anyhow!("{error}"));
        let tokens = Tokens::new(&answer.map_err(explain)?, asked)?;
        Ok(SignIn { tokens: Some(tokens), ..self.sign_in.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_a_minute_early_or_halfway_through_a_short_life() {
        let never = i64::from(u32::MAX);
        for (life, renewal, expiry) in [
            (json!(3600), 3540, 3600),
            (json!(2), 1, 2),
            (json!(null), never - 60, never),
            (json!(u64::MAX), never - 60, never),
        ] {
            let answer = json!({"access_token": "a", "token_type": "Bearer", "expires_in": life});
            let answer = serde_json::from_value(answer).unwrap();
            let tokens = Tokens::new(&answer, Timestamp::UNIX_EPOCH).unwrap();
            assert_eq!(
                (tokens.renew_at.as_second(), tokens.expires.as_second()),
                (renewal, expiry)
            );
        }
    }
}
