//! From a request's `Authorization` header to a principal.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use url::Url;

use super::address::{is_forwarded, throttling_key};
use super::audience::{Destination, check_audience};
use super::error::{AuthError, OPAQUE_TOKEN_ADVICE};
use super::oidc::TokenVerifier;
use super::own_tokens::{OwnTokens, is_own_token, sign_in_ended};
use super::provider_login::{LoginAttempt, ProviderLogin, ProviderPerson};
use crate::config::{Desired, Oidc, OidcClient};
use crate::outbound::Outbound;
use crate::policy::RateLimiter;
use crate::table::{Credential, CredentialError, Principal, Table};

const MAX_WRONG_KEYS_PER_ADDRESS: NonZeroU32 = NonZeroU32::new(20).unwrap();
const THROTTLE_PERIOD: Duration = Duration::from_secs(60);
const WRONG_KEY: &str = "The API key is invalid: it is unknown or has been revoked";
const ONLY_FOR_MCP: &str = "A client's token is only for the MCP endpoints; use an API key";
/// Each makes Remora ask the provider, whoever sends it.
const MAX_FAILED_LOGINS_PER_ADDRESS: NonZeroU32 = NonZeroU32::new(30).unwrap();

pub struct Identity {
    pub listens_on_loopback: bool,
    wrong_keys: RateLimiter<IpAddr>,
    outbound: Outbound,
    /// Kept, with the keys that it has fetched, across reloads that leave `oidc` as it is.
    verifier: ArcSwapOption<TokenVerifier>,
    /// `None` in a process that serves no MCP.
    own_tokens: Option<Arc<OwnTokens>>,
    provider_logins: RateLimiter<IpAddr>,
}

impl Identity {
    pub fn new(listens_on_loopback: bool, outbound: &Outbound) -> Self {
        Self {
            listens_on_loopback,
            wrong_keys: RateLimiter::default(),
            outbound: outbound.clone(),
            verifier: ArcSwapOption::empty(),
            own_tokens: None,
            provider_logins: RateLimiter::default(),
        }
    }

    pub fn accepting(self, own_tokens: Arc<OwnTokens>) -> Self {
        Self { own_tokens: Some(own_tokens), ..self }
    }

    /// For a request to anything but an MCP endpoint.
    pub async fn authenticate(
        &self,
        table: &Table,
        headers: &HeaderMap,
        client: IpAddr,
    ) -> Result<(Credential, Arc<Principal>), AuthError> {
        if bearer_value(headers)?.is_some_and(is_own_token) {
            return Err(AuthError::rejected(ONLY_FOR_MCP));
        }
        let route_path = &table.desired.settings.http_path;
        self.authenticate_at(table, headers, client, Destination { route_path, server: None }).await
    }

    /// A token may be valid at one endpoint alone.
    pub async fn authenticate_at(
        &self,
        table: &Table,
        headers: &HeaderMap,
        client: IpAddr,
        destination: Destination<'_>,
    ) -> Result<(Credential, Arc<Principal>), AuthError> {
        let bearer = bearer_value(headers)?;
        let (credential, principal) = match (bearer, &self.own_tokens) {
            // These cannot be guessed, and so are never throttled: a hosted client's users share
            // addresses, and their tokens expire all the time.
            (Some(token), Some(own_tokens)) if is_own_token(token) => {
                check_own_token(own_tokens, table, token, destination).await?
            }
            _ => {
                let credential = self.key_or_nothing(bearer, headers);
                match (table.resolve(&credential), bearer, table.desired.settings.token_provider())
                {
                    (Ok(principal), ..) => (credential, principal),
                    (Err(CredentialError::Wrong), Some(jwt), Some(provider))
                        if looks_like_jwt(jwt) =>
                    {
                        // Boxed, so that it does not enlarge the future of a request with a key.
                        Box::pin(self.check_jwt(table, jwt, provider, destination)).await?
                    }
                    (Err(error), ..) => return Err(self.reject(table, error, bearer, client)),
                }
            }
        };
        tracing::debug!(
            %client,
            user = principal.user.as_deref(),
            key = principal.key.as_deref(),
            by = identified_by(&credential, table),
            "caller identified"
        );
        Ok((credential, principal))
    }

    fn key_or_nothing(&self, bearer: Option<&str>, headers: &HeaderMap) -> Credential {
        match bearer {
            // Not aws-lc's SHA-256, which spends longer on setting up its state than on a key.
            Some(key) => Credential::Key(Sha256::digest(key).into()),
            None => {
                Credential::Nothing { is_local: self.listens_on_loopback && !is_forwarded(headers) }
            }
        }
    }

    async fn check_jwt(
        &self,
        table: &Table,
        jwt: &str,
        (oidc, audience): (&Oidc, &str),
        destination: Destination<'_>,
    ) -> Result<(Credential, Arc<Principal>), AuthError> {
        let verified = self.verifier(oidc).verify(jwt).await?;
        let http_path = &table.desired.settings.http_path;
        check_audience(&verified.audiences, audience, http_path, destination)?;
        let credential = Credential::ProviderToken(verified.token);
        match table.resolve(&credential) {
            Ok(principal) => Ok((credential, principal)),
            Err(_) => Err(AuthError::rejected("The token has expired")),
        }
    }

    /// Where to send a browser, for its person to sign in at the provider.
    pub async fn begin_provider_login(
        &self,
        (oidc, client): (&Oidc, &OidcClient),
        attempt: LoginAttempt<'_>,
    ) -> anyhow::Result<Url> {
        let verifier = &self.verifier(oidc);
        ProviderLogin { verifier, client, attempt }.authorization_url().await
    }

    /// Takes the `code` and the `iss` that the browser at `address` has brought back.
    pub async fn finish_provider_login(
        &self,
        (oidc, client): (&Oidc, &OidcClient),
        attempt: LoginAttempt<'_>,
        (code, issuer): (&str, Option<&str>),
        address: IpAddr,
    ) -> anyhow::Result<ProviderPerson> {
        let address = throttling_key(address);
        self.provider_logins
            .take(address, MAX_FAILED_LOGINS_PER_ADDRESS, THROTTLE_PERIOD)
            .map_err(AuthError::throttled)?;
        let verifier = &self.verifier(oidc);
        let person = ProviderLogin { verifier, client, attempt }.finish(code, issuer).await?;
        self.provider_logins.give_back(&address, MAX_FAILED_LOGINS_PER_ADDRESS, THROTTLE_PERIOD);
        Ok(person)
    }

    /// For a key that a person has pasted into a form. No token passes for one.
    pub fn check_key(
        &self,
        table: &Table,
        key: &str,
        client: IpAddr,
    ) -> Result<(Credential, Arc<Principal>), AuthError> {
        let key = key.trim();
        if is_own_token(key) {
            return Err(AuthError::rejected(ONLY_FOR_MCP));
        }
        let credential = Credential::Key(Sha256::digest(key).into());
        match table.resolve(&credential) {
            Ok(principal) => Ok((credential, principal)),
            Err(error) => Err(self.reject(table, error, Some(key), client)),
        }
    }

    /// Explains why a key, or the lack of one, stands for nobody, and counts a wrong guess.
    ///
    /// Only wrong keys are throttled, so one careless client cannot lock out others at its address.
    fn reject(
        &self,
        table: &Table,
        error: CredentialError,
        bearer: Option<&str>,
        client: IpAddr,
    ) -> AuthError {
        let reason = match error {
            CredentialError::Missing if has_no_users(&table.desired) => {
                "No API key was sent, and this gateway is not open: it has no users, which only does \
                 for direct requests to a loopback address, with no `public_url`, before any user \
                 has been served. Add a user with a key, or set `anonymous`"
            }
            CredentialError::Missing => "No API key was sent; send `Authorization: Bearer KEY`",
            CredentialError::Expired => "The API key has expired",
            CredentialError::Wrong if bearer.is_some_and(is_unexpanded_variable) => {
                "The API key is an unexpanded variable; the client did not replace it with its value"
            }
            CredentialError::Wrong => {
                let address = throttling_key(client);
                match self.wrong_keys.take(address, MAX_WRONG_KEYS_PER_ADDRESS, THROTTLE_PERIOD) {
                    Ok(()) if table.desired.settings.token_provider().is_some() => {
                        &format!("{WRONG_KEY}. {OPAQUE_TOKEN_ADVICE}")
                    }
                    Ok(()) => WRONG_KEY,
                    Err(retry_after) => return AuthError::throttled(retry_after),
                }
            }
        };
        AuthError::rejected(reason)
    }

    fn verifier(&self, oidc: &Oidc) -> Arc<TokenVerifier> {
        if let Some(verifier) = self.verifier.load_full()
            && verifier.settings() == oidc
        {
            return verifier;
        }
        let verifier = Arc::new(TokenVerifier::new(oidc.clone(), &self.outbound));
        self.verifier.store(Some(verifier.clone()));
        verifier
    }
}

async fn check_own_token(
    own_tokens: &OwnTokens,
    table: &Table,
    token: &str,
    destination: Destination<'_>,
) -> Result<(Credential, Arc<Principal>), AuthError> {
    let now = Timestamp::now();
    let (grant, token_expires) = own_tokens.verify_access_token(token, now).await?;
    if let Some(endpoint) = &grant.terms.endpoint
        && destination.server != Some(endpoint)
    {
        let route = destination.route_path;
        return Err(AuthError::rejected(format!("The token is only for {route}/{endpoint}")));
    }
    grant.note_use(now);
    let credential = Credential::Grant { grant, token_expires };
    let principal = table.resolve(&credential).map_err(|_| sign_in_ended())?;
    Ok((credential, principal))
}

/// What follows `Bearer`: a key or a token. `None` if there is no `Authorization` header.
fn bearer_value(headers: &HeaderMap) -> Result<Option<&str>, AuthError> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let Some(value) = values.next() else { return Ok(None) };
    let is_only_value = values.next().is_none();
    if is_only_value
        && let Ok(text) = value.to_str()
        && let Some((scheme, bearer)) = text.trim_end().split_once(' ')
        && scheme.eq_ignore_ascii_case("bearer")
    {
        return Ok(Some(bearer.trim()));
    }
    Err(AuthError::rejected("The Authorization header is invalid; send one, as `Bearer KEY`"))
}

fn looks_like_jwt(bearer: &str) -> bool {
    bearer.matches('.').count() == 2
}

/// Such as `${KEY}`, `{{key}}` or `%KEY%`.
fn is_unexpanded_variable(key: &str) -> bool {
    key.starts_with('$') || key.starts_with("{{") || (key.starts_with('%') && key.ends_with('%'))
}

fn has_no_users(desired: &Desired) -> bool {
    desired.users.is_empty() && desired.settings.oidc.is_none()
}

/// For the debug log.
fn identified_by(credential: &Credential, table: &Table) -> &'static str {
    match credential {
        Credential::Key(_) => "key",
        Credential::ProviderToken(_) => "jwt",
        Credential::Grant { .. } => "grant",
        _ if table.is_open() => "loopback",
        _ => "anonymous",
    }
}
