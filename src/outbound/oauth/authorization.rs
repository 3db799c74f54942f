//! The two halves of the authorization code flow: before a person consents, and after.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rmcp::transport::auth::{
    AuthorizationManager, OAuthClientConfig, StateStore, StoredAuthorizationState,
};
use serde::{Deserialize, Serialize};
use url::Url;

use super::account::Account;
use super::dialect::{Dialect, OFFLINE_ACCESS};
use super::discovery::{Discovered, discover};
use super::form::field;
use super::refusal::Refusal;
use super::sign_in::{SignIn, Tokens};
use crate::config::OAuth;

/// A flow that waits for a person to open `url`. It is plain data, so any replica can complete it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authorization {
    pub url: String,
    redirect_uri: String,
    /// It has no tokens yet.
    sign_in: SignIn,
    /// OAuth's `state`, and the PKCE verifier for the challenge in `url`.
    pub pkce: StoredAuthorizationState,
}

impl Authorization {
    /// Discovers the provider, and registers a client there unless one is configured.
    pub async fn begin(account: &Account, redirect_uri: &str) -> Result<Self> {
        let settings = &account.profile.settings;
        let previous = account.vault.read()?;
        let Discovered { provider, scopes } =
            discover(&account.profile, account.transport()).await?;
        let client_id = settings.client_id.clone().unwrap_or_default();
        let mut sign_in = SignIn::new(provider, client_id, scopes);
        if let Some(previous) = previous {
            carry_over(&previous, &mut sign_in, settings)?;
        }
        if Dialect::of(&sign_in.provider.metadata) == Dialect::Entra && !sign_in.scopes.is_empty() {
            sign_in.repeated_scope = Some(sign_in.scopes.join(" "));
        }
        if settings.client_id.is_none() {
            let registered =
                register_client(account, &sign_in, redirect_uri).await.with_context(|| {
                    format!(
                        "could not register; make a client for {redirect_uri} and set client_id"
                    )
                })?;
            sign_in.client_id = registered.client_id;
            sign_in.client_secret = registered.client_secret;
        }
        let client = account.token_client(&sign_in, Some(redirect_uri)).await?;
        let url = client.authorization_url(&account.profile).await?;
        let state = field(url.query().unwrap_or_default(), "state").unwrap_or_default();
        let pkce = client.states.load(&state).await?.context("the URL has no state")?;
        Ok(Self { url: url.into(), redirect_uri: redirect_uri.into(), sign_in, pkce })
    }

    /// Exchanges the code in the redirect's `query` for tokens, and saves them. Returns a warning
    /// if they will not last.
    pub async fn complete(
        &self,
        account: &Account,
        state: &str,
        query: &str,
    ) -> Result<Option<String>> {
        let sign_in = match self.exchange(account, state, query).await {
            Err(error) if self.may_have_asked_too_much(&account.profile.settings, &error) => {
                return Err(error.context(
                    "if offline_access is not allowed, set auth.params to {access_type: online}",
                ));
            }
            result => result?,
        };
        let _lock = account.vault.lock().await?;
        // Fails if a newer Remora has written the file meanwhile, which must not be overwritten.
        account.vault.read()?;
        let warning = sign_in.tokens.as_ref().and_then(renewal_warning);
        account.vault.save(sign_in).await?;
        Ok(warning)
    }

    async fn exchange(&self, account: &Account, state: &str, query: &str) -> Result<SignIn> {
        if let Some(code) = field(query, "error") {
            let description = field(query, "error_description").unwrap_or_default();
            bail!(Refusal { status: None, code, description, is_bare: false });
        }
        let code = field(query, "code").context("the provider sent no code")?;
        let issuer = field(query, "iss");
        let client = account.token_client(&self.sign_in, Some(&self.redirect_uri)).await?;
        client.states.save(state, self.pkce.clone()).await?;
        client.exchange_code(&code, state, issuer.as_deref()).await
    }

    /// Whether the provider may have refused an `offline_access` that the file does not name.
    fn may_have_asked_too_much(&self, settings: &OAuth, error: &anyhow::Error) -> bool {
        let asked = Url::parse(&self.url).ok().and_then(|url| field(url.query()?, "scope"));
        let asked = asked.unwrap_or_default();
        asked.split(' ').any(|scope| scope == OFFLINE_ACCESS)
            && !settings.scopes.iter().any(|scope| scope == OFFLINE_ACCESS)
            && error.downcast_ref().is_some_and(Refusal::may_be_about_offline_access)
    }
}

fn renewal_warning(tokens: &Tokens) -> Option<String> {
    let minutes = tokens.time_until_end()?.as_secs_f64() / 60.0;
    let hours = minutes / 60.0;
    let lifetime = if hours >= 48.0 {
        format!("{:.0} days", hours / 24.0)
    } else if hours >= 2.0 {
        format!("{hours:.0} hours")
    } else {
        format!("{:.0} min", minutes.max(1.0))
    };
    Some(format!(
        "This sign-in cannot be renewed, and ends in about {lifetime}: the provider gave no \
         refresh token. Allow the client to have one, or ask for it with `offline_access` in \
         auth.scopes or with auth.params."
    ))
}

/// Keeps the previous sign-in's scopes if the provider is the same.
///
/// Fails if discovery alone has moved a configured client to another provider, which would then be
/// sent the client's credentials.
fn carry_over(previous: &SignIn, sign_in: &mut SignIn, settings: &OAuth) -> Result<()> {
    let old_issuer = previous.provider.metadata.issuer.as_deref();
    let new_issuer = sign_in.provider.metadata.issuer.as_deref();
    if old_issuer == new_issuer {
        sign_in.add_scopes(previous.scope_names());
    } else if let Some(old_issuer) = old_issuer
        && settings.client_id.is_some()
        && settings.token_url.is_none()
    {
        let new_issuer = new_issuer.unwrap_or("no provider");
        bail!(
            "client_id was used at {old_issuer}, but the server now names {new_issuer}; if that is \
             right, set auth_url and token_url"
        );
    }
    Ok(())
}

/// Dynamic client registration (RFC 7591). Each login registers again, because the redirect URI may
/// have changed, and providers forget idle clients.
async fn register_client(
    account: &Account,
    sign_in: &SignIn,
    redirect_uri: &str,
) -> Result<OAuthClientConfig> {
    let url = account.profile.url.clone();
    let transport = Arc::new(account.transport());
    let mut manager = AuthorizationManager::new_with_oauth_http_client(url, transport).await?;
    manager.set_metadata(sign_in.provider.metadata.clone());
    // rmcp registers a native application by default, which is meant for loopback redirects.
    if redirect_uri.starts_with("https:") {
        let web_client = OAuthClientConfig::new("", redirect_uri).with_application_type("web");
        manager.configure_client(web_client)?;
    }
    // The provider shows this name, so whoever consents can see whose sign-in it becomes.
    let name = match &account.profile.settings.user {
        Some(user) => format!("Remora ({user})"),
        None => "Remora".to_owned(),
    };
    Ok(manager.register_client(&name, redirect_uri, &sign_in.scope_names()).await?)
}
