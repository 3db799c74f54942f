//! Verifying an identity provider's JWT, and reading the user and the roles from it.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::Mutex;

use super::error::{AuthError, quote};
use super::jwks::{FetchFailed, KeyCache, KeyDigest, KeySet};
use super::jwt::{Claims, Jwt};
use super::provider_metadata::MetadataCache;
use super::verified::{Verified, VerifiedTokens};
use crate::config::Oidc;
use crate::outbound::Outbound;
use crate::store::ACCOUNT_ID_SEPARATOR;
use crate::table::Token;

const MAX_USER_NAME_SIZE: usize = 256;
/// How far the provider's clock may be ahead, so that a token it has just issued is valid.
const MAX_CLOCK_SKEW_SECONDS: i64 = 60;

pub struct TokenVerifier {
    settings: Oidc,
    pub metadata: MetadataCache,
    keys: Arc<KeyCache>,
    verified: VerifiedTokens,
    /// Held while a signature is checked, so that forged tokens take one core at most.
    signature_lock: Arc<Mutex<()>>,
}

impl TokenVerifier {
    /// Fetches nothing until a token arrives.
    pub fn new(settings: Oidc, outbound: &Outbound) -> Self {
        Self {
            metadata: MetadataCache::new(&settings.issuer, outbound),
            keys: KeyCache::new(&settings.issuer, outbound),
            verified: VerifiedTokens::default(),
            signature_lock: Arc::default(),
            settings,
        }
    }

    pub fn settings(&self) -> &Oidc {
        &self.settings
    }

    /// Checks all but the audience, which depends on where each request is sent.
    pub async fn verify(&self, text: &str) -> Result<Verified, AuthError> {
        self.keys.refresh_if_stale().await;
        if let Some(key_set) = self.keys.current()
            && let Some(verified) = self.verified.get(text, &key_set)
        {
            return Ok(verified);
        }
        let (claims, signed_by) = self.check_signature(text).await?;
        let verified = Verified {
            audiences: audiences(&claims)?,
            token: Arc::new(self.read_token(&claims)?),
            signed_by,
        };
        self.verified.insert(text, verified.clone());
        Ok(verified)
    }

    /// The claims of a JWT that the provider has signed. None but `iss` has been checked.
    pub async fn signed_claims(&self, text: &str) -> Result<Claims, AuthError> {
        self.keys.refresh_if_stale().await;
        Ok(self.check_signature(text).await?.0)
    }

    /// Whether a claim that the settings name is not among these.
    pub fn lacks_claim(&self, claims: &Claims) -> bool {
        let mut names =
            std::iter::once(&self.settings.user_claim).chain(&self.settings.roles_claim);
        names.any(|name| find_claim(claims, name).is_none())
    }

    async fn check_signature(&self, text: &str) -> Result<(Claims, KeyDigest), AuthError> {
        let jwt = Arc::new(Jwt::parse(text)?);
        let signer = self.find_signer(&jwt).await;
        // Only now, because they could be large and the request may have had to wait.
        let claims = jwt.claims().ok_or_else(|| invalid_token("is malformed"))?;
        // Before the signature's verdict: with a wrong issuer, that is only a symptom.
        self.check_issuer(&claims)?;
        Ok((claims, signer?))
    }

    /// The provider's key that made the signature.
    async fn find_signer(&self, jwt: &Arc<Jwt>) -> Result<KeyDigest, AuthError> {
        let key_set = self.keys.current();
        if let Some(key_set) = key_set.clone()
            && let Some(signer) = self.find_signer_in(key_set, jwt).await
        {
            return Ok(signer);
        }
        // The provider may have started to use a new key.
        let refreshed = self.keys.refresh().await;
        if let Some(new_set) = self.keys.current()
            && key_set.is_none_or(|old_set| !Arc::ptr_eq(&old_set, &new_set))
            && let Some(signer) = self.find_signer_in(new_set, jwt).await
        {
            return Ok(signer);
        }
        Err(AuthError::rejected(match refreshed {
            Ok(()) => "The token is not signed by a key of the identity provider",
            Err(FetchFailed) => "The identity provider's keys cannot be fetched; see the log",
        }))
    }

    async fn find_signer_in(&self, key_set: Arc<KeySet>, jwt: &Arc<Jwt>) -> Option<KeyDigest> {
        let turn = self.signature_lock.clone().lock_owned().await;
        let jwt = jwt.clone();
        let task = tokio::task::spawn_blocking(move || {
            // The thread holds the lock, because it runs on if the request is dropped.
            let _turn = turn;
            key_set.find_signer(&jwt)
        });
        task.await.ok()?
    }

    fn check_issuer(&self, claims: &Claims) -> Result<(), AuthError> {
        let issuer = &self.settings.issuer;
        match claims.get("iss").and_then(Value::as_str) {
            Some(named) if named == issuer => Ok(()),
            Some(named) => Err(invalid_token(&format!(
                "has another issuer than oidc.issuer: it is from {}, not `{issuer}`",
                quote(named)
            ))),
            None => Err(missing_claim("iss")),
        }
    }

    pub fn read_token(&self, claims: &Claims) -> Result<Token, AuthError> {
        let now = Timestamp::now();
        let expires = seconds(claims, "exp")?.ok_or_else(|| missing_claim("exp"))?;
        if expires <= now.as_second() {
            return Err(invalid_token("has expired"));
        }
        if seconds(claims, "nbf")?.is_some_and(|nbf| nbf > now.as_second() + MAX_CLOCK_SKEW_SECONDS)
        {
            return Err(invalid_token("is not valid yet"));
        }
        let expires = Timestamp::from_second(expires).unwrap_or(Timestamp::MAX);
        let user = self.user(claims)?;
        let roles = self.roles(claims);
        tracing::debug!(user, ?roles, "token verified");
        Ok(Token { user: user.into(), roles, expires, oidc: self.settings.clone() })
    }

    fn user<'a>(&self, claims: &'a Claims) -> Result<&'a str, AuthError> {
        let name = &self.settings.user_claim;
        let user = find_claim(claims, name).and_then(Value::as_str).unwrap_or_default();
        if !(1..=MAX_USER_NAME_SIZE).contains(&user.len()) || user.contains(ACCOUNT_ID_SEPARATOR) {
            return Err(invalid_token(&format!("has no `{name}` claim to name a user")));
        }
        // At many providers people can type in any address. Some send the flag as a string.
        let is_false = |flag: &Value| flag == false || flag == "false";
        if name == "email" && claims.get("email_verified").is_some_and(is_false) {
            return Err(AuthError::rejected("The token's email address is not verified"));
        }
        Ok(user)
    }

    fn roles(&self, claims: &Claims) -> Vec<String> {
        let claim = self.settings.roles_claim.as_ref().and_then(|name| find_claim(claims, name));
        let names: Vec<&str> = match claim {
            Some(Value::Array(names)) => names.iter().filter_map(Value::as_str).collect(),
            Some(Value::String(names)) if names.contains(',') => {
                names.split(',').map(str::trim).collect()
            }
            Some(Value::String(names)) => names.split_whitespace().collect(),
            // Zitadel maps each role to the organizations that grant it.
            Some(Value::Object(grants)) => grants
                .iter()
                .filter(|(_, by)| {
                    by.as_object().is_some_and(|by| by.values().any(Value::is_string))
                })
                .map(|(name, _)| name.as_str())
                .collect(),
            _ => Vec::new(),
        };
        // Keycloak names a group by its path. A subgroup keeps a slash, and so matches no role:
        // whoever may make `/guests/admins` must not get the role `admins` by it.
        names.into_iter().map(|name| name.strip_prefix('/').unwrap_or(name).into()).collect()
    }
}

fn audiences(claims: &Claims) -> Result<Arc<[String]>, AuthError> {
    match claims.get("aud") {
        Some(Value::String(name)) => Ok([name.clone()].into()),
        Some(Value::Array(names)) if !names.is_empty() => {
            Ok(names.iter().filter_map(Value::as_str).map(String::from).collect())
        }
        _ => Err(invalid_token("has no `aud` claim; have the provider put oidc.audience there")),
    }
}

/// A claim that holds a time, in seconds since 1970.
fn seconds(claims: &Claims, name: &str) -> Result<Option<i64>, AuthError> {
    let Some(claim) = claims.get(name) else { return Ok(None) };
    match claim.as_f64() {
        Some(seconds) => Ok(Some(seconds as i64)),
        None => Err(invalid_token(&format!("has an `{name}` claim that is not a number"))),
    }
}

fn missing_claim(name: &str) -> AuthError {
    invalid_token(&format!("has no `{name}` claim"))
}

fn invalid_token(fault: &str) -> AuthError {
    AuthError::rejected(format!("The token {fault}"))
}

/// By its whole name, which is often a URL, or else by a path such as `realm_access.roles`. A step
/// may have dots of its own, as a client's id in Keycloak's `resource_access.ID.roles` may.
fn find_claim<'a>(claims: &'a Claims, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| {
        name.match_indices('.').find_map(|(dot, _)| {
            find_claim(claims.get(&name[..dot])?.as_object()?, &name[dot + 1..])
        })
    })
}
