//! The token that requests to one server carry, and keeping it fresh.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;
use rmcp::transport::auth::WWWAuthenticateParams;

use super::discovery::discover;
use super::provider::{Exchange, SignIn, Tokens};
use super::vault::Vault;
use super::{Profile, Transport};
use crate::outbound::Outbound;
use crate::protocol::CallError;
use crate::secret::{Redactor, Secret};
use crate::store::StateFolder;

/// For this long after a renewal has failed, calls get its error instead of another attempt.
const PAUSE: Duration = Duration::from_secs(1);
/// For this long after a server has refused a new token, its 401s bring about no other.
const FUTILE: Duration = Duration::from_secs(10);
const MOST_SCOPES: usize = 100;
const MOST_MESSAGE: usize = 600;

pub struct Account {
    outbound: Outbound,
    pub(super) profile: Profile,
    pub(super) vault: Vault,
    /// Held across a renewal. It holds the last one's failure.
    renewal: Arc<tokio::sync::Mutex<Option<(Instant, CallError)>>>,
    /// A token that the server turned away and that cannot be renewed.
    refused: Mutex<Option<String>>,
    renewed_in_vain: Mutex<Option<Instant>>,
}

impl Account {
    pub(super) fn new(outbound: Outbound, profile: Profile, state: &StateFolder) -> Self {
        let state = Some(state).filter(|_| !profile.settings.client_credentials);
        let vault = Vault::new(state, &profile.id());
        let (renewal, refused, renewed_in_vain) = Default::default();
        Self { outbound, profile, vault, renewal, refused, renewed_in_vain }
    }

    /// A file that cannot be read is a failure, which [`Account::token`] reports.
    pub fn needs_login(&self) -> bool {
        !self.profile.settings.client_credentials && matches!(self.tokens(), Ok(None))
    }

    /// The tokens, if they can be used or renewed.
    fn tokens(&self) -> Result<Option<Tokens>> {
        let tokens = self.vault.load()?.and_then(|sign_in| sign_in.tokens.clone());
        Ok(tokens.filter(|tokens| {
            self.can_renew(tokens)
                || Timestamp::now() < tokens.expires
                    && self.refused.lock().as_ref() != Some(&tokens.access)
        }))
    }

    fn can_renew(&self, tokens: &Tokens) -> bool {
        tokens.refresh.is_some() || self.profile.settings.client_credentials
    }

    pub async fn token(self: &Arc<Self>) -> Result<Secret, CallError> {
        match self.tokens().map_err(|error| self.failure(&error))? {
            None if self.profile.settings.client_credentials => self.renew(None).await,
            None => Err(self.signed_out()),
            Some(held) if Timestamp::now() < held.renew_at || !self.can_renew(&held) => {
                Ok(Secret::new(held.access))
            }
            Some(held) => match self.renew(Some(&held.access)).await {
                // This is what renewing early is for.
                Err(_) if Timestamp::now() < held.expires && !self.needs_login() => {
                    Ok(Secret::new(held.access))
                }
                renewed => renewed,
            },
        }
    }

    /// Another token in place of one that the server answered with 401, if there can be one.
    pub async fn replace(self: &Arc<Self>, refused: &Secret) -> Result<Option<Secret>, CallError> {
        let held = self.tokens().map_err(|error| self.failure(&error))?;
        match held.filter(|held| held.access == refused.expose() && !self.can_renew(held)) {
            None if self.renewed_in_vain.lock().is_some_and(|at| at.elapsed() < FUTILE) => Ok(None),
            None => self.renew(Some(refused.expose())).await.map(Some),
            // A backend may say 401 of one operation while the token is good for the others.
            Some(_) if !self.profile.is_mcp => Ok(None),
            Some(held) => {
                *self.refused.lock() = Some(held.access);
                Err(self.signed_out())
            }
        }
    }

    /// The token that [`Account::replace`] gave was answered with 401 too.
    pub fn note_refused_again(&self) {
        *self.renewed_in_vain.lock() = Some(Instant::now());
    }

    async fn renew(self: &Arc<Self>, stale: Option<&str>) -> Result<Secret, CallError> {
        let mut last_failure = self.renewal.clone().lock_owned().await;
        let held = self.tokens().map_err(|error| self.failure(&error))?;
        if let Some(held) = held.filter(|held| replaces(held, stale)) {
            return Ok(Secret::new(held.access));
        }
        if let Some((_, error)) = last_failure.as_ref().filter(|(at, _)| at.elapsed() < PAUSE) {
            return Err(error.clone());
        }
        // A task of its own: were it dropped with its caller, a new refresh token could be lost.
        let (this, stale) = (self.clone(), stale.map(str::to_owned));
        let task = tokio::spawn(async move {
            let renewed = this.renew_and_save(stale.as_deref()).await;
            let renewed = renewed.map_err(|error| this.failure(&error));
            if let (Err(error), None) = (&renewed, &*last_failure) {
                tracing::warn!(server = this.profile.settings.server, "{error}");
            }
            *last_failure = renewed.as_ref().err().map(|error| (Instant::now(), error.clone()));
            renewed
        });
        let renewed = task.await.map_err(|_| CallError::gateway("the gateway is stopping"))??;
        renewed.map(|tokens| Secret::new(tokens.access)).ok_or_else(|| self.signed_out())
    }

    async fn renew_and_save(&self, stale: Option<&str>) -> Result<Option<Tokens>> {
        let _lock = self.vault.lock().await?;
        let known = self.vault.load()?;
        let tokens = known.as_ref().and_then(|known| known.tokens.as_ref());
        // Another copy may have done it while this one waited for the lock.
        if let Some(tokens) = tokens.filter(|tokens| replaces(tokens, stale)) {
            return Ok(Some(tokens.clone()));
        }
        let renewed = match (&known, tokens.and_then(|tokens| tokens.refresh.as_ref())) {
            _ if self.profile.settings.client_credentials => self.sign_in_alone(known).await?,
            (Some(known), Some(refresh)) => {
                self.exchange(known, None).await?.refresh(refresh).await?
            }
            _ => return Ok(None),
        };
        let (server, tokens) = (&self.profile.settings.server, renewed.tokens.clone());
        if tokens.is_none() {
            tracing::warn!(
                server,
                "the provider ended the sign-in; run {}",
                self.profile.command()
            );
        }
        if let Err(error) = self.vault.save(renewed).await {
            tracing::error!(server, "the sign-in may not survive a restart: {error:#}");
        }
        Ok(tokens)
    }

    async fn sign_in_alone(&self, known: Option<Arc<SignIn>>) -> Result<SignIn> {
        let sign_in = match known {
            Some(known) => known,
            None => {
                let (provider, scopes) = discover(&self.profile, self.transport().into()).await?;
                let client_id = self.profile.settings.client_id.clone();
                let client_id = client_id.context("this grant needs client_id")?;
                SignIn { provider, client_id, client_secret: None, scopes, tokens: None }.into()
            }
        };
        self.exchange(&sign_in, None).await?.client_credentials().await
    }

    /// The error for an answer that says that the sign-in is not good enough. The scopes that it
    /// asks for are noted for the next sign-in.
    pub async fn refusal(&self, status: StatusCode, headers: &HeaderMap) -> Option<CallError> {
        let Profile { settings, url, .. } = &self.profile;
        let server = &settings.server;
        let mend = match settings.client_credentials {
            true => "check auth.scopes and the client's rights".into(),
            false => format!("run {}", self.profile.command()),
        };
        let challenges = headers.get_all(WWW_AUTHENTICATE).iter();
        let mut challenges =
            challenges.filter_map(|it| Some(WWWAuthenticateParams::parse(it.to_str().ok()?, url)));
        let message = match status {
            StatusCode::UNAUTHORIZED if self.profile.is_mcp => {
                format!("{server} refuses even a new token; {mend}")
            }
            StatusCode::FORBIDDEN => {
                let scope = challenges.find(WWWAuthenticateParams::is_insufficient_scope)?.scope?;
                if !settings.client_credentials
                    && let Err(error) = self.note_scopes(&scope).await
                {
                    return Some(self.failure(&error));
                }
                format!("{server} wants the scope `{}`; {mend}", self.conceal(&scope))
            }
            _ => return None,
        };
        Some(CallError::unsent(message).with_status(status.as_u16()))
    }

    async fn note_scopes(&self, wanted: &str) -> Result<()> {
        let _lock = self.vault.lock().await?;
        let Some(known) = self.vault.load()? else { return Ok(()) };
        let mut sign_in = SignIn::clone(&known);
        sign_in.add_scopes(wanted.split_whitespace());
        if sign_in.scopes != known.scopes {
            self.vault.save(sign_in).await?;
        }
        Ok(())
    }

    pub(super) fn transport(&self) -> Transport {
        let Profile { settings, url, options, .. } = &self.profile;
        Transport::new(
            &self.outbound,
            url,
            options,
            settings.auth_url.iter().chain(&settings.token_url),
        )
    }

    pub(super) async fn exchange(
        &self,
        sign_in: &SignIn,
        redirect: Option<&str>,
    ) -> Result<Exchange> {
        Exchange::new(&self.profile, self.transport(), sign_in, redirect).await
    }

    /// Masks the tokens, and the secrets that came from the files.
    pub fn redactor(&self) -> Redactor {
        let known = self.vault.load().ok().flatten();
        let secrets = known.iter().flat_map(|known| {
            let tokens = known.tokens.iter().flat_map(|it| it.refresh.iter().chain([&it.access]));
            tokens.chain(&known.client_secret).map(|secret| Secret::new(secret.as_str()))
        });
        self.profile
            .options
            .redactor
            .with(secrets.chain(self.profile.settings.client_secret.clone()))
    }

    /// Text that a provider had a hand in, made fit for a message.
    pub(super) fn conceal(&self, text: &str) -> String {
        let text = self.redactor().redact(text).into_owned();
        text[..text.floor_char_boundary(MOST_MESSAGE)].replace(char::is_control, " ")
    }

    fn failure(&self, error: &anyhow::Error) -> CallError {
        let (server, cause) = (&self.profile.settings.server, self.conceal(&format!("{error:#}")));
        CallError::unsent(format!("could not get a token for {server}: {cause}"))
    }

    pub fn signed_out(&self) -> CallError {
        let (server, command) = (&self.profile.settings.server, self.profile.command());
        CallError::gateway(format!("{server} needs a sign-in; run {command}"))
    }
}

/// Whether a renewal of `stale` has already happened.
fn replaces(held: &Tokens, stale: Option<&str>) -> bool {
    stale != Some(&held.access) && Timestamp::now() < held.expires
}

impl SignIn {
    pub(super) fn add_scopes<'a>(&mut self, more: impl IntoIterator<Item = &'a str>) {
        for scope in more {
            if self.scopes.len() < MOST_SCOPES && !self.scopes.iter().any(|known| known == scope) {
                self.scopes.push(scope.into());
            }
        }
    }
}
