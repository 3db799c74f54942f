//! The access and refresh tokens that Remora issues. Each is signed and names its grant, so none is
//! stored, and ending the grant ends them all.

use std::sync::Arc;

use jiff::Timestamp;

use super::error::AuthError;
use crate::secret::Signer;
use crate::state::{Grant, GrantId, Grants, explain_failure};
use crate::util::random_bytes;

/// They let people and secret scanners tell what a leaked token is, and are signed along with it.
const ACCESS_PREFIX: &str = "remora_at_";
const REFRESH_PREFIX: &str = "remora_rt_";

pub struct OwnTokens {
    pub signer: Signer,
    pub grants: Grants,
}

pub fn is_own_token(text: &str) -> bool {
    text.starts_with(ACCESS_PREFIX) || text.starts_with(REFRESH_PREFIX)
}

impl OwnTokens {
    pub fn access_token(&self, grant: GrantId, expires: Timestamp) -> String {
        // The random bytes make two tokens of the same second differ.
        self.sign(ACCESS_PREFIX, grant, expires.as_second().to_be_bytes(), &random_bytes::<5>())
    }

    pub fn refresh_token(&self, grant: GrantId, number: u64) -> String {
        self.sign(REFRESH_PREFIX, grant, number.to_be_bytes(), &[])
    }

    /// The grant and the expiry of an access token that has not expired.
    pub(super) async fn verify_access_token(
        &self,
        token: &str,
        now: Timestamp,
    ) -> Result<(Arc<Grant>, Timestamp), AuthError> {
        let Some((grant, expires)) = self.verify(ACCESS_PREFIX, token) else {
            return Err(AuthError::rejected("This is no access token of this gateway"));
        };
        let expires = Timestamp::from_second(i64::from_be_bytes(expires)).unwrap_or_default();
        let mut found = self.grants.get(grant);
        // Another replica may only just have made it, or have ended it while this one heard nothing.
        if !self.grants.state.is_recent() || (found.is_none() && now < expires) {
            let latest = Box::pin(self.grants.get_latest(grant)).await;
            found = latest
                .map_err(|error| AuthError::Unavailable(explain_failure("a token", &error)))?;
        }
        if expires <= now {
            return Err(AuthError::rejected("The token has expired"));
        }
        Ok((found.ok_or_else(sign_in_ended)?, expires))
    }

    /// Its grant's id and its number.
    pub fn verify_refresh_token(&self, token: &str) -> Option<(GrantId, u64)> {
        let (grant, number) = self.verify(REFRESH_PREFIX, token)?;
        Some((grant, u64::from_be_bytes(number)))
    }

    /// For a token of either kind, however old.
    pub fn grant_of(&self, token: &str) -> Option<GrantId> {
        let verified = self.verify(ACCESS_PREFIX, token);
        Some(verified.or_else(|| self.verify(REFRESH_PREFIX, token))?.0)
    }

    fn sign(&self, prefix: &str, grant: GrantId, number: [u8; 8], salt: &[u8]) -> String {
        let payload = [&grant.0[..], &number, salt].concat();
        format!("{prefix}{}", self.signer.sign(prefix.as_bytes(), &payload))
    }

    fn verify(&self, prefix: &str, token: &str) -> Option<(GrantId, [u8; 8])> {
        let payload =
            self.signer.verify(prefix.as_bytes(), token.strip_prefix(prefix)?.as_bytes())?;
        let (grant, rest) = payload.split_first_chunk()?;
        Some((GrantId(*grant), *rest.first_chunk()?))
    }
}

pub(super) fn sign_in_ended() -> AuthError {
    AuthError::rejected("The token's sign-in has ended; sign in again")
}
