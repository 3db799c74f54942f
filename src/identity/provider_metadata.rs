//! Where an identity provider signs people in, as its OpenID configuration says.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

use super::error::quote;
use crate::outbound::Outbound;
use crate::outbound::oauth::OAuthTransport;

const REFRESH_AFTER: Duration = Duration::from_mins(5);
/// Anybody can begin a sign-in, which must not flood a provider that is failing.
const RETRY_AFTER: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
pub struct ProviderMetadata {
    pub issuer: String,
    authorization_endpoint: String,
    pub token_endpoint: String,
    pub userinfo_endpoint: Option<String>,
    #[serde(default)]
    token_endpoint_auth_methods_supported: Vec<String>,
    #[serde(default)]
    pub authorization_response_iss_parameter_supported: bool,
}

impl ProviderMetadata {
    pub fn authorization_url(&self) -> Result<Url> {
        let url = Url::parse(&self.authorization_endpoint).ok();
        url.filter(|url| matches!(url.scheme(), "http" | "https"))
            .context("its authorization_endpoint is no web address")
    }

    /// The default is the `Authorization` header.
    pub fn wants_secret_in_form(&self) -> bool {
        let has = |name| self.token_endpoint_auth_methods_supported.iter().any(|it| it == name);
        has("client_secret_post") && !has("client_secret_basic")
    }
}

pub struct MetadataCache {
    issuer: String,
    outbound: Outbound,
    /// Locked during a fetch, so that there is one at a time.
    last_fetch: Mutex<Option<Fetched>>,
}

struct Fetched {
    good_until: Instant,
    result: Result<Arc<ProviderMetadata>, String>,
}

impl MetadataCache {
    pub fn new(issuer: &str, outbound: &Outbound) -> Self {
        Self { issuer: issuer.into(), outbound: outbound.clone(), last_fetch: Mutex::default() }
    }

    pub fn transport(&self) -> Result<OAuthTransport> {
        let issuer = Url::parse(&self.issuer)?;
        Ok(OAuthTransport::new(self.outbound.pools(), &issuer, &Arc::default(), []))
    }

    pub async fn get(&self) -> Result<Arc<ProviderMetadata>> {
        let mut last_fetch = self.last_fetch.lock().await;
        let fetched = match last_fetch.take().filter(|last| last.good_until > Instant::now()) {
            Some(recent) => recent,
            None => {
                let result = self.fetch().await.map(Arc::new).map_err(|error| format!("{error:#}"));
                let good_for = if result.is_ok() { REFRESH_AFTER } else { RETRY_AFTER };
                Fetched { good_until: Instant::now() + good_for, result }
            }
        };
        last_fetch.insert(fetched).result.clone().map_err(|why| anyhow!(why))
    }

    async fn fetch(&self) -> Result<ProviderMetadata> {
        let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        let found = self.transport()?.get_json::<ProviderMetadata>(&url).await?;
        let metadata = found.with_context(|| format!("{url} holds no OpenID configuration"))?;
        ensure!(
            metadata.issuer == self.issuer,
            "the provider calls itself {}, so oidc.issuer must be exactly that",
            quote(&metadata.issuer)
        );
        Ok(metadata)
    }
}
