//! Verifying an identity provider's JWT, and reading the user and the roles from it.

use std::sync::Arc;

use jiff::Timestamp;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Header, Validation};
use serde_json::{Map, Value};
use tokio::sync::Mutex;

use super::error::AuthError;
use super::jwks::{FetchFailed, KeyCache, KeyDigest, KeySet};
use super::verified::{Verified, VerifiedTokens};
use crate::config::Oidc;
use crate::outbound::Outbound;
use crate::store::ACCOUNT_ID_SEPARATOR;
use crate::table::Token;

const MAX_JWT_SIZE: usize = 16 * 1024;
const MAX_USER_NAME_SIZE: usize = 256;

type Claims = Map<String, Value>;

pub struct TokenVerifier {
    settings: Oidc,
    keys: Arc<KeyCache>,
    verified: VerifiedTokens,
    /// Held while a signature is checked, so that forged tokens take one core at most.
    signature_lock: Arc<Mutex<()>>,
}

impl TokenVerifier {
    /// Fetches nothing until a token arrives.
    pub fn new(settings: Oidc, outbound: &Outbound) -> Self {
        Self {
            keys: KeyCache::new(&settings.issuer, outbound),
            verified: VerifiedTokens::default(),
            signature_lock: Arc::default(),
            settings,
        }
    }

    pub fn settings(&self) -> &Oidc {
        &self.settings
    }

    /// `server` is the one that the request's path names.
    pub async fn verify(&self, jwt: &str, server: Option<&str>) -> Result<Arc<Token>, AuthError> {
        self.keys.refresh_if_stale().await;
        let key_set = self.keys.current();
        if let Some(key_set) = &key_set
            && let Some(token) = self.verified.get(jwt, server, key_set)
        {
            return Ok(token);
        }
        let Some(header) = public_key_header(jwt) else {
            return Err(AuthError::rejected(
                "The token is not a JWT that is signed with a public key",
            ));
        };
        if let Some(key_set) = key_set.clone()
            && let Some(token) = self.check(jwt, &header, server, key_set).await?
        {
            return Ok(token);
        }
        // The provider may have started to use a new key.
        let refreshed = self.keys.refresh().await;
        if let Some(new_set) = self.keys.current()
            && key_set.is_none_or(|old_set| !Arc::ptr_eq(&old_set, &new_set))
            && let Some(token) = self.check(jwt, &header, server, new_set).await?
        {
            return Ok(token);
        }
        Err(AuthError::rejected(match refreshed {
            Ok(()) => "The token is not signed by a key of the identity provider",
            Err(FetchFailed) => "The identity provider's keys cannot be fetched; see the log",
        }))
    }

    /// Checks the signature and the claims. `None` if no key of the set made the signature.
    async fn check(
        &self,
        jwt: &str,
        header: &Header,
        server: Option<&str>,
        key_set: Arc<KeySet>,
    ) -> Result<Option<Arc<Token>>, AuthError> {
        let turn = self.signature_lock.clone().lock_owned().await;
        let (text, header) = (jwt.to_owned(), header.clone());
        let validation = self.validation(&header, server);
        let task = tokio::task::spawn_blocking(move || {
            // The thread holds the lock, because it runs on if the request is dropped.
            let _turn = turn;
            decode(&text, &header, &validation, &key_set)
        });
        let decoded = task.await.map_err(|_| invalid_token(&ErrorKind::InvalidToken))??;
        let Some((claims, signed_by)) = decoded else { return Ok(None) };
        let token = Arc::new(self.read_claims(&claims)?);
        self.verified.insert(jwt, server, Verified { token: token.clone(), signed_by });
        Ok(Some(token))
    }

    fn validation(&self, header: &Header, server: Option<&str>) -> Validation {
        let Oidc { issuer, audience, .. } = &self.settings;
        // A provider that honours `resource` (RFC 8707) makes the server's endpoint the audience.
        let endpoint = format!("{}/{}", audience.trim_end_matches('/'), server.unwrap_or_default());
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[issuer]);
        validation.aud = Some([audience.clone(), endpoint].into());
        validation.validate_nbf = true;
        validation
    }

    fn read_claims(&self, claims: &Claims) -> Result<Token, AuthError> {
        // The library's leeway for clock skew is wanted for `nbf` only, so `exp` is checked again.
        let seconds = claims.get("exp").and_then(Value::as_f64).unwrap_or_default();
        let expires = Timestamp::from_second(seconds as i64).unwrap_or(Timestamp::MAX);
        if expires <= Timestamp::now() {
            return Err(AuthError::rejected("The token has expired"));
        }
        let user = self.user(claims)?.into();
        Ok(Token { user, roles: self.roles(claims), expires, oidc: self.settings.clone() })
    }

    fn user<'a>(&self, claims: &'a Claims) -> Result<&'a str, AuthError> {
        let name = &self.settings.user_claim;
        let user = find_claim(claims, name).and_then(Value::as_str).unwrap_or_default();
        if !(1..=MAX_USER_NAME_SIZE).contains(&user.len()) || user.contains(ACCOUNT_ID_SEPARATOR) {
            let reason = format!("The token has no `{name}` claim to name a user");
            return Err(AuthError::rejected(reason));
        }
        // At many providers people can type in any address. Some send the flag as a string.
        let is_false = |flag: &Value| flag == false || flag == "false";
        if name == "email" && claims.get("email_verified").is_some_and(is_false) {
            return Err(AuthError::rejected("The token's email address is not verified"));
        }
        Ok(user)
    }

    fn roles(&self, claims: &Claims) -> Vec<String> {
        match self.settings.roles_claim.as_ref().and_then(|name| find_claim(claims, name)) {
            Some(Value::Array(roles)) => {
                roles.iter().filter_map(Value::as_str).map(String::from).collect()
            }
            Some(Value::String(roles)) => roles.split_whitespace().map(String::from).collect(),
            _ => Vec::new(),
        }
    }
}

/// The claims, and the key that signed them. `None` if no key of the set did.
fn decode(
    jwt: &str,
    header: &Header,
    validation: &Validation,
    key_set: &KeySet,
) -> Result<Option<(Claims, KeyDigest)>, AuthError> {
    for candidate in key_set.candidates(header) {
        match jsonwebtoken::decode(jwt, &candidate.key, validation) {
            Ok(decoded) => return Ok(Some((decoded.claims, candidate.digest))),
            Err(error) if matches!(error.kind(), ErrorKind::InvalidSignature) => {}
            Err(error) => return Err(invalid_token(error.kind())),
        }
    }
    Ok(None)
}

/// The header of a JWT, unless it is signed with HMAC, which anybody who knows the key could forge.
fn public_key_header(jwt: &str) -> Option<Header> {
    if jwt.len() > MAX_JWT_SIZE {
        return None;
    }
    let Header { alg, kid, .. } = jsonwebtoken::decode_header(jwt).ok()?;
    // The rest is dropped, because it could be large and the request may have to wait.
    (alg.family() != AlgorithmFamily::Hmac).then(|| Header { kid, ..Header::new(alg) })
}

fn invalid_token(kind: &ErrorKind) -> AuthError {
    let fault = match kind {
        ErrorKind::ExpiredSignature => "has expired",
        ErrorKind::ImmatureSignature => "is not valid yet",
        ErrorKind::InvalidIssuer => "has another issuer than oidc.issuer",
        ErrorKind::InvalidAudience => "has another audience than oidc.audience",
        ErrorKind::MissingRequiredClaim(claim) => &format!("has no `{claim}` claim"),
        _ => "is malformed",
    };
    AuthError::rejected(format!("The token {fault}"))
}

/// By its whole name, which is often a URL, or else by a path such as `realm_access.roles`.
fn find_claim<'a>(claims: &'a Claims, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| {
        let (first, rest) = name.split_once('.')?;
        find_claim(claims.get(first)?.as_object()?, rest)
    })
}
