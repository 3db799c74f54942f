//! From a request's `Authorization` header to a principal.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};

use super::address::{is_forwarded, throttling_key};
use super::audience::{Destination, check_audience};
use super::error::{AuthError, OPAQUE_TOKEN_ADVICE};
use super::oidc::TokenVerifier;
use crate::config::{Desired, Oidc};
use crate::outbound::Outbound;
use crate::policy::RateLimiter;
use crate::table::{Credential, CredentialError, Principal, Table};

const MAX_WRONG_KEYS_PER_ADDRESS: NonZeroU32 = NonZeroU32::new(20).unwrap();
const THROTTLE_PERIOD: Duration = Duration::from_secs(60);
const WRONG_KEY: &str = "The API key is invalid: it is unknown or has been revoked";

pub struct Identity {
    pub listens_on_loopback: bool,
    wrong_keys: RateLimiter<IpAddr>,
    outbound: Outbound,
    /// Kept, with the keys that it has fetched, across reloads that leave `oidc` as it is.
    verifier: ArcSwapOption<TokenVerifier>,
}

impl Identity {
    pub fn new(listens_on_loopback: bool, outbound: &Outbound) -> Self {
        Self {
            listens_on_loopback,
            wrong_keys: RateLimiter::default(),
            outbound: outbound.clone(),
            verifier: ArcSwapOption::empty(),
        }
    }

    /// For a request whose path names no server.
    pub async fn authenticate(
        &self,
        table: &Table,
        headers: &HeaderMap,
        client: IpAddr,
    ) -> Result<(Credential, Arc<Principal>), AuthError> {
        let route_path = &table.desired.settings.http_path;
        self.authenticate_at(table, headers, client, Destination { route_path, server: None }).await
    }

    /// A JWT may be valid at one endpoint alone.
    pub async fn authenticate_at(
        &self,
        table: &Table,
        headers: &HeaderMap,
        client: IpAddr,
        destination: Destination<'_>,
    ) -> Result<(Credential, Arc<Principal>), AuthError> {
        let bearer = bearer_value(headers)?;
        let mut credential = match bearer {
            // Not aws-lc's SHA-256, which spends longer on setting up its state than on a key.
            Some(key) => Credential::Key(Sha256::digest(key).into()),
            None => {
                Credential::Nothing { is_local: self.listens_on_loopback && !is_forwarded(headers) }
            }
        };
        let principal = match (table.resolve(&credential), bearer, &table.desired.settings.oidc) {
            (Ok(principal), ..) => principal,
            (Err(CredentialError::Wrong), Some(jwt), Some(oidc)) if looks_like_jwt(jwt) => {
                // Boxed, so that it does not enlarge the future of a request with a key.
                let verified = Box::pin(self.verifier(oidc).verify(jwt)).await?;
                let http_path = &table.desired.settings.http_path;
                check_audience(&verified.audiences, &oidc.audience, http_path, destination)?;
                credential = Credential::Token(verified.token);
                let resolved = table.resolve(&credential);
                resolved.map_err(|_| AuthError::rejected("The token has expired"))?
            }
            (Err(error), ..) => return Err(self.reject(table, error, bearer, client)),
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

    /// For a key that a person has pasted into a form. No token passes for one.
    pub fn check_key(
        &self,
        table: &Table,
        key: &str,
        client: IpAddr,
    ) -> Result<(Credential, Arc<Principal>), AuthError> {
        let key = key.trim();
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
                    Ok(()) if table.desired.settings.oidc.is_some() => {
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

/// What follows `Bearer`: a key or a JWT. `None` if there is no `Authorization` header.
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
        Credential::Token(_) => "jwt",
        _ if table.is_open() => "loopback",
        _ => "anonymous",
    }
}
