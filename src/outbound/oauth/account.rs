//! Gives out the access token for one server, and renews it when it is due or rejected.
//!
//! To renew is to use the refresh token, or to repeat the client credentials grant. A refresh token
//! may be good for only one use, so renewals take turns: within this process through
//! `Account::renewal`, and between processes through the vault's lock.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::discovery::{Discovered, discover};
use super::profile::Profile;
use super::sign_in::{SignIn, Tokens};
use super::token_client::TokenClient;
use super::transport::OAuthTransport;
use super::vault::Vault;
use crate::outbound::pools::Pools;
use crate::protocol::{CallError, ErrorKind};
use crate::secret::{Redactor, Secret};

/// For this long after a renewal has failed, calls get its error instead of another attempt.
const FAILED_RENEWAL_COOLDOWN: Duration = Duration::from_secs(1);
/// For this long after a server has rejected even a new token, its 401s cause no renewal.
const REJECTED_RENEWAL_COOLDOWN: Duration = Duration::from_secs(10);
/// For a sign-in that another process makes.
const LOGIN_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How much of a provider's text is quoted in a message.
const MAX_QUOTED_BYTES: usize = 600;

pub struct Account {
    pub(super) profile: Profile,
    pub(super) vault: Arc<Vault>,
    pools: Pools,
    /// Locked for the whole of a renewal. It holds the last one's failure, if that failed.
    renewal: Arc<tokio::sync::Mutex<Option<FailedRenewal>>>,
    /// An access token that the server answered with 401, and that cannot be renewed.
    rejected_token: Mutex<Option<String>>,
    /// When the server last answered 401 to a token that had just been renewed.
    new_token_rejected_at: Mutex<Option<Instant>>,
}

struct FailedRenewal {
    at: Instant,
    error: CallError,
}

impl Account {
    pub(super) fn new(pools: Pools, profile: Profile, vault: Arc<Vault>) -> Self {
        Self {
            profile,
            vault,
            pools,
            renewal: Arc::default(),
            rejected_token: Mutex::default(),
            new_token_rejected_at: Mutex::default(),
        }
    }

    /// Whether a person has to sign in. Not if the file cannot be read: that is an error, which
    /// [`Account::token`] reports.
    pub fn needs_login(&self) -> bool {
        !self.profile.settings.client_credentials && matches!(self.usable_tokens(), Ok(None))
    }

    /// Returns once no person has to sign in.
    pub async fn until_signed_in(&self) {
        loop {
            let saved = self.vault.saved.notified();
            if !self.needs_login() {
                return;
            }
            timeout(LOGIN_POLL_INTERVAL, saved).await.ok();
        }
    }

    /// The access token for a request, renewed first if it is due.
    pub async fn token(self: &Arc<Self>) -> Result<Secret, CallError> {
        let mut tokens = self.usable_tokens();
        if matches!(tokens, Ok(None)) {
            // Somebody may only just have signed in on another replica.
            tokens = Box::pin(self.vault.catch_up()).await.and_then(|()| self.usable_tokens());
        }
        let Some(tokens) = tokens.map_err(|error| self.token_error(&error))? else {
            if self.profile.settings.client_credentials {
                return self.renew(None).await;
            }
            return Err(self.login_required_error());
        };
        if !tokens.is_due_for_renewal() || !self.can_renew(&tokens) {
            return Ok(Secret::new(tokens.access));
        }
        match self.renew(Some(&tokens.access)).await {
            // Renewal starts early so that the old token can bridge a short outage of the provider.
            Err(_) if !tokens.is_expired() && !self.needs_login() => Ok(Secret::new(tokens.access)),
            renewed => renewed,
        }
    }

    /// A token to retry with, after the server answered `rejected` with 401. `None` if the 401
    /// should stand.
    pub async fn replace_rejected(
        self: &Arc<Self>,
        rejected: &Secret,
    ) -> Result<Option<Secret>, CallError> {
        if let Some(tokens) = self.usable_tokens().map_err(|error| self.token_error(&error))?
            && tokens.access == rejected.expose()
            && !self.can_renew(&tokens)
        {
            // A backend may answer one operation with 401 while the token is good for the others.
            if !self.profile.is_mcp() {
                return Ok(None);
            }
            *self.rejected_token.lock() = Some(tokens.access);
            return Err(self.login_required_error());
        }
        let rejected_at = *self.new_token_rejected_at.lock();
        if rejected_at.is_some_and(|at| at.elapsed() < REJECTED_RENEWAL_COOLDOWN) {
            return Ok(None);
        }
        self.renew(Some(rejected.expose())).await.map(Some)
    }

    /// Call this when the token from [`Account::replace_rejected`] is answered with 401 too.
    pub fn on_new_token_rejected(&self) {
        *self.new_token_rejected_at.lock() = Some(Instant::now());
    }

    /// Forgets the tokens, and keeps the client's registration. Returns whether there were any.
    pub async fn sign_out(&self) -> Result<bool> {
        let _lock = self.vault.lock().await?;
        let Some(sign_in) = self.vault.read()?.filter(|sign_in| sign_in.tokens.is_some()) else {
            return Ok(false);
        };
        self.vault.save(SignIn { tokens: None, ended_because: None, ..(*sign_in).clone() }).await?;
        Ok(true)
    }

    /// The stored tokens, if they can be renewed or are still good as they are.
    fn usable_tokens(&self) -> Result<Option<Tokens>> {
        let Some(sign_in) = self.vault.load()? else { return Ok(None) };
        let Some(tokens) = &sign_in.tokens else { return Ok(None) };
        let is_usable =
            self.can_renew(tokens) || (!tokens.is_expired() && !self.was_rejected(tokens));
        Ok(is_usable.then(|| tokens.clone()))
    }

    fn can_renew(&self, tokens: &Tokens) -> bool {
        tokens.refresh.is_some() || self.profile.settings.client_credentials
    }

    fn was_rejected(&self, tokens: &Tokens) -> bool {
        self.rejected_token.lock().as_ref() == Some(&tokens.access)
    }

    /// An access token in place of `stale`. Concurrent callers share one renewal.
    async fn renew(self: &Arc<Self>, stale: Option<&str>) -> Result<Secret, CallError> {
        let mut last_failure = self.renewal.clone().lock_owned().await;
        // Another call may have renewed it while this one waited for the lock.
        if let Some(tokens) = self.usable_tokens().map_err(|error| self.token_error(&error))?
            && tokens.supersede(stale)
        {
            return Ok(Secret::new(tokens.access));
        }
        if let Some(failure) = &*last_failure
            && failure.at.elapsed() < FAILED_RENEWAL_COOLDOWN
            && !self.needs_login()
        {
            return Err(failure.error.clone());
        }
        // In a task of its own: if it were cancelled with its caller, a new refresh token could be
        // lost.
        let account = self.clone();
        let stale = stale.map(str::to_owned);
        let task = tokio::spawn(async move {
            let result = account.renew_and_save(stale.as_deref()).await;
            let result = result.map_err(|error| account.token_error(&error));
            *last_failure = match &result {
                Ok(_) => None,
                Err(error) => {
                    // One warning for each run of failures.
                    if last_failure.is_none() {
                        tracing::warn!(server = account.profile.settings.server, "{error}");
                    }
                    Some(FailedRenewal { at: Instant::now(), error: error.clone() })
                }
            };
            result
        });
        let result = task.await.map_err(|_| CallError::gateway("the gateway is stopping"))?;
        match result {
            Ok(Some(tokens)) => Ok(Secret::new(tokens.access)),
            Err(error) if !self.needs_login() => Err(error),
            // A server keeps this error until somebody signs in, so it must not be a passing one.
            Ok(None) | Err(_) => Err(self.login_required_error()),
        }
    }

    pub(super) async fn until_not_renewing(&self) {
        drop(self.renewal.lock().await);
    }

    /// `None` if a person has to sign in again.
    async fn renew_and_save(&self, stale: Option<&str>) -> Result<Option<Tokens>> {
        let _lock = self.vault.lock().await?;
        let stored = self.vault.read()?;
        // Another process may have renewed it while this one waited for the lock.
        if let Some(tokens) = stored.as_ref().and_then(|sign_in| sign_in.tokens.as_ref())
            && tokens.supersede(stale)
        {
            return Ok(Some(tokens.clone()));
        }
        let settings = &self.profile.settings;
        let server = &settings.server;
        let user = settings.user.as_deref();
        let mut renewed = if settings.client_credentials {
            tracing::debug!(server, user, "requesting a token with client credentials");
            self.request_with_client_credentials(stored).await?
        } else if let Some(sign_in) = &stored
            && let Some(Tokens { refresh: Some(refresh_token), .. }) = &sign_in.tokens
        {
            tracing::debug!(server, user, "refreshing a token");
            self.token_client(sign_in, None).await?.refresh(refresh_token).await?
        } else {
            return Ok(None);
        };
        let tokens = renewed.tokens.clone();
        match &tokens {
            Some(tokens) => {
                tracing::debug!(server, user, expires = %tokens.expires, "got a new token")
            }
            None => {
                let command = self.profile.login_command();
                // Now, while the tokens that it may quote are still known.
                let reason = self.sanitize(renewed.ended_because.as_deref().unwrap_or_default());
                tracing::warn!(server, "the provider ended the sign-in; run {command}: {reason}");
                renewed.ended_because = Some(reason);
            }
        }
        if let Err(error) = self.vault.save(renewed).await {
            tracing::error!(
                server,
                "the sign-in will not survive a restart until it can be saved: {error:#}"
            );
        }
        Ok(tokens)
    }

    /// The provider is discovered only the first time, when nothing is `stored`.
    async fn request_with_client_credentials(&self, stored: Option<Arc<SignIn>>) -> Result<SignIn> {
        let sign_in = match stored {
            Some(sign_in) => sign_in,
            None => {
                let Discovered { provider, scopes } =
                    discover(&self.profile, self.transport()).await?;
                let client_id = self.profile.settings.client_id.clone();
                let client_id = client_id.context("this grant needs client_id")?;
                Arc::new(SignIn::new(provider, client_id, scopes))
            }
        };
        self.token_client(&sign_in, None).await?.exchange_client_credentials().await
    }

    pub(super) fn transport(&self) -> OAuthTransport {
        let Profile { settings, url, options, .. } = &self.profile;
        let configured_urls = settings.auth_url.iter().chain(&settings.token_url);
        OAuthTransport::new(&self.pools, url, options, configured_urls)
    }

    pub(super) async fn token_client(
        &self,
        sign_in: &SignIn,
        redirect_uri: Option<&str>,
    ) -> Result<TokenClient> {
        TokenClient::new(&self.profile, self.transport(), sign_in, redirect_uri).await
    }

    /// Tells its sign-in from any other.
    pub fn id(&self) -> String {
        self.profile.id()
    }

    /// Masks [`Account::secrets`], besides the configured ones.
    pub fn redactor(&self) -> Redactor {
        self.profile.options.redactor.with(self.secrets())
    }

    /// The current tokens, and the client's secret.
    pub fn secrets(&self) -> Vec<Secret> {
        let mut secrets = Vec::new();
        if let Ok(Some(sign_in)) = self.vault.load() {
            if let Some(tokens) = &sign_in.tokens {
                secrets.extend(tokens.refresh.as_deref().map(Secret::new));
                secrets.push(Secret::new(tokens.access.as_str()));
            }
            secrets.extend(sign_in.client_secret.as_deref().map(Secret::new));
        }
        secrets.extend(self.profile.settings.client_secret.clone());
        secrets
    }

    /// Makes a provider's or server's text fit for a message: redacted, short and on one line.
    pub(super) fn sanitize(&self, text: &str) -> String {
        let text = self.redactor().redact(text);
        text[..text.floor_char_boundary(MAX_QUOTED_BYTES)].replace(char::is_control, " ")
    }

    /// An error with its causes, which may quote the provider.
    pub(super) fn sanitize_error(&self, error: &anyhow::Error) -> String {
        self.sanitize(&format!("{error:#}"))
    }

    pub(super) fn token_error(&self, error: &anyhow::Error) -> CallError {
        let server = &self.profile.settings.server;
        let cause = self.sanitize_error(error);
        CallError::unsent(format!("could not get a token for {server}: {cause}"))
    }

    fn login_required_error(&self) -> CallError {
        let server = &self.profile.settings.server;
        let command = self.profile.login_command();
        let mut message = format!("{server} needs a sign-in; run {command}");
        if let Ok(Some(sign_in)) = self.vault.load()
            && let Some(reason) = &sign_in.ended_because
        {
            message += &format!(". The last one ended: {reason}");
        }
        let is_own = self.profile.settings.user.is_some();
        let kind = if is_own { ErrorKind::NeedsOwnLogin } else { ErrorKind::Other };
        CallError::gateway(message).with_kind(kind)
    }
}
