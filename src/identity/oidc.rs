//! Verifying an identity provider's JWT, and reading the user and the roles from it.

use jiff::Timestamp;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Header, Validation};
use serde_json::{Map, Value};

use super::error::AuthError;
use super::jwks::{FetchFailed, KeyCache};
use crate::config::Oidc;
use crate::outbound::Outbound;
use crate::store::ACCOUNT_ID_SEPARATOR;
use crate::table::Token;

const MAX_JWT_SIZE: usize = 16 * 1024;
const MAX_USER_NAME_SIZE: usize = 256;

type Claims = Map<String, Value>;

pub struct TokenVerifier {
    settings: Oidc,
    keys: KeyCache,
}

impl TokenVerifier {
    /// Fetches nothing until a token arrives.
    pub fn new(settings: Oidc, outbound: &Outbound) -> Self {
        Self { keys: KeyCache::new(&settings.issuer, outbound), settings }
    }

    pub fn settings(&self) -> &Oidc {
        &self.settings
    }

    /// `server` is the one that the request's path names.
    pub async fn verify(&self, jwt: &str, server: Option<&str>) -> Result<Token, AuthError> {
        let Some(header) = public_key_header(jwt) else {
            return Err(AuthError::rejected(
                "The token is not a JWT that is signed with a public key",
            ));
        };
        self.keys.refresh_if_stale().await;
        if let Some(claims) = self.decode(jwt, &header, server)? {
            return self.read_claims(&claims);
        }
        // The provider may have started to use a new key.
        let refreshed = self.keys.refresh().await;
        if let Some(claims) = self.decode(jwt, &header, server)? {
            return self.read_claims(&claims);
        }
        Err(AuthError::rejected(match refreshed {
            Ok(()) => "The token is not signed by a key of the identity provider",
            Err(FetchFailed) => "The identity provider's keys cannot be fetched; see the log",
        }))
    }

    /// Checks the signature and the standard claims. `None` if no known key made the signature.
    fn decode(
        &self,
        jwt: &str,
        header: &Header,
        server: Option<&str>,
    ) -> Result<Option<Claims>, AuthError> {
        let Some(key_set) = self.keys.current() else { return Ok(None) };
        let validation = self.validation(header, server);
        for key in key_set.candidates(header) {
            match jsonwebtoken::decode(jwt, key, &validation) {
                Ok(decoded) => return Ok(Some(decoded.claims)),
                Err(error) if matches!(error.kind(), ErrorKind::InvalidSignature) => {}
                Err(error) => return Err(invalid_token(error.kind())),
            }
        }
        Ok(None)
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

/// The header of a JWT, unless it is signed with HMAC, which anybody who knows the key could forge.
fn public_key_header(jwt: &str) -> Option<Header> {
    if jwt.len() > MAX_JWT_SIZE {
        return None;
    }
    let header = jsonwebtoken::decode_header(jwt).ok();
    header.filter(|header| header.alg.family() != AlgorithmFamily::Hmac)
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
