//! Who is calling.

mod address;
mod error;
mod oidc;
mod password;

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};

pub use error::AuthError;
use oidc::Verifier;
pub use password::Passwords;

use crate::config::Oidc;
use crate::outbound::Outbound;
use crate::policy::Limiter;
use crate::table::{Credential, Principal, Table, Unknown};

/// Wrong keys from one address, per minute.
const WRONG_KEYS: NonZeroU32 = NonZeroU32::new(20).unwrap();
const MINUTE: Duration = Duration::from_secs(60);

pub struct Identity {
    pub listens_on_loopback: bool,
    wrong_keys: Limiter<IpAddr>,
    outbound: Outbound,
    /// Kept, with its keys, across reloads that leave `oidc` as it is.
    verifier: ArcSwapOption<Verifier>,
}

impl Identity {
    pub fn new(listens_on_loopback: bool, outbound: &Outbound) -> Self {
        let (wrong_keys, verifier) = Default::default();
        Self { listens_on_loopback, wrong_keys, outbound: outbound.clone(), verifier }
    }

    pub async fn authenticate(
        &self,
        table: &Table,
        headers: &HeaderMap,
        client: IpAddr,
    ) -> Result<(Credential, Arc<Principal>), AuthError> {
        self.authenticate_at(table, headers, client, "").await
    }

    /// A right key is never throttled: one careless client must not lock out all behind its router.
    ///
    /// `server` is the one that the path names, for which alone a token may have been issued.
    pub async fn authenticate_at(
        &self,
        table: &Table,
        headers: &HeaderMap,
        client: IpAddr,
        server: &str,
    ) -> Result<(Credential, Arc<Principal>), AuthError> {
        let key = bearer(headers)?;
        let credential = match key {
            Some(key) => Credential::Key(sha256(key)),
            None => Credential::Nothing {
                is_local: self.listens_on_loopback && !address::is_forwarded(headers),
            },
        };
        let unknown = match table.resolve(&credential) {
            Ok(principal) => return Ok((credential, principal)),
            Err(unknown) => unknown,
        };
        if let (Unknown::Wrong, Some(oidc)) = (unknown, &table.desired.settings.oidc)
            && let Some(jwt) = key.filter(|key| key.matches('.').count() == 2)
        {
            let token = Box::pin(self.verifier(oidc).verify(jwt, server)).await;
            let credential = Credential::Token(token.map_err(AuthError::rejected)?.into());
            let principal = table.resolve(&credential);
            let principal = principal.map_err(|_| AuthError::rejected("The token has expired"))?;
            return Ok((credential, principal));
        }
        Err(AuthError::rejected(match unknown {
            Unknown::Missing
                if table.desired.users.is_empty() && table.desired.settings.oidc.is_none() =>
            {
                "No API key was sent, and this gateway is not open: it has no users, which only does \
                 for direct requests to a loopback address, with no `public_url`, before any user \
                 has been served. Add a user with a key, or set `anonymous`"
            }
            Unknown::Missing => "No API key was sent; send `Authorization: Bearer KEY`",
            Unknown::Expired => "The API key has expired",
            Unknown::Wrong if key.is_some_and(is_placeholder) => {
                "The API key is an unexpanded variable; the client did not replace it with its value"
            }
            Unknown::Wrong => {
                let client = address::network(client);
                self.wrong_keys.take(client, WRONG_KEYS, MINUTE).map_err(AuthError::throttled)?;
                "The API key is invalid: it is unknown or has been revoked"
            }
        }))
    }

    fn verifier(&self, oidc: &Oidc) -> Arc<Verifier> {
        self.verifier.load_full().filter(|known| known.settings() == oidc).unwrap_or_else(|| {
            let verifier = Arc::new(Verifier::new(oidc.clone(), &self.outbound));
            self.verifier.store(Some(verifier.clone()));
            verifier
        })
    }
}

fn bearer(headers: &HeaderMap) -> Result<Option<&str>, AuthError> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let Some(value) = values.next() else { return Ok(None) };
    let parts =
        value.to_str().ok().filter(|_| values.next().is_none()).and_then(|it| it.split_once(' '));
    match parts {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Some(key.trim())),
        _ => Err(AuthError::rejected(
            "The Authorization header is invalid; send one, as `Bearer KEY`",
        )),
    }
}

/// Not aws-lc's, which spends longer on setting up and wiping its state than on a key.
fn sha256(key: &str) -> [u8; 32] {
    Sha256::digest(key).into()
}

fn is_placeholder(key: &str) -> bool {
    key.starts_with('$') || key.starts_with("{{") || key.starts_with('%') && key.ends_with('%')
}
