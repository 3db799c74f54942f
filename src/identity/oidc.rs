//! Checks an identity provider's JWTs against the keys that it publishes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use arc_swap::ArcSwapOption;
use jiff::Timestamp;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use serde_json::{Map, Value};
use url::Url;

use crate::config::Oidc;
use crate::outbound::Outbound;
use crate::outbound::oauth::{Transport, issuer_metadata};
use crate::table::Token;

/// A key that the provider has withdrawn is accepted for at most this long.
const FRESH: Duration = Duration::from_secs(5 * 60);
/// Or for this long, while the provider cannot be reached.
const USABLE: Duration = Duration::from_secs(24 * 3600);
/// Anybody can send an unknown key id, so that must not turn into a flood of requests.
const BETWEEN_FETCHES: Duration = Duration::from_secs(2);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MOST_KEYS: usize = 32;
const MOST_TOKEN: usize = 16 * 1024;
const MOST_NAME: usize = 256;

pub struct Verifier {
    settings: Oidc,
    outbound: Outbound,
    keys: ArcSwapOption<Keys>,
    /// Held across a fetch.
    attempts: tokio::sync::Mutex<Attempts>,
}

struct Keys {
    fetched: Instant,
    /// Each with its id.
    all: Vec<(Option<String>, DecodingKey)>,
}

#[derive(Default)]
struct Attempts {
    last: Option<Instant>,
    failing: bool,
}

type Payload = Map<String, Value>;

impl Verifier {
    /// Fetches nothing until a token arrives.
    pub fn new(settings: Oidc, outbound: &Outbound) -> Self {
        let (keys, attempts) = Default::default();
        Self { settings, outbound: outbound.clone(), keys, attempts }
    }

    pub fn settings(&self) -> &Oidc {
        &self.settings
    }

    /// `server` is the one that the request's path names, if any. The error is for the caller to read.
    pub async fn verify(&self, token: &str, server: &str) -> Result<Token, String> {
        let header = (token.len() <= MOST_TOKEN).then(|| jsonwebtoken::decode_header(token).ok());
        let header = (header.flatten())
            .filter(|header| header.alg.family() != AlgorithmFamily::Hmac)
            .ok_or("The token is not a JWT that is signed with a public key")?;
        // One request renews old keys, and the others go on with them meanwhile.
        if self.keys.load().as_ref().is_some_and(|keys| keys.fetched.elapsed() > FRESH)
            && let Ok(mut attempts) = self.attempts.try_lock()
        {
            self.renew(&mut attempts).await;
        }
        let mut payload = self.decode(token, &header, server)?;
        if payload.is_none() {
            let mut attempts = self.attempts.lock().await;
            self.renew(&mut attempts).await;
            payload = self.decode(token, &header, server)?;
            if payload.is_none() && attempts.failing {
                return Err("The identity provider's keys cannot be fetched; see the log".into());
            }
        }
        self.claims(&payload.ok_or("The token is not signed by a key of the identity provider")?)
    }

    /// `None` if no known key made the signature.
    fn decode(
        &self,
        token: &str,
        header: &Header,
        server: &str,
    ) -> Result<Option<Payload>, String> {
        let Oidc { issuer, audience, .. } = &self.settings;
        // A provider that honours `resource` names the endpoint that the client asked for.
        let own = format!("{}/{server}", audience.trim_end_matches('/'));
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[issuer]);
        validation.aud = Some([audience.clone(), own].into());
        validation.validate_nbf = true;

        let keys = self.keys.load();
        let keys = keys.iter().filter(|keys| keys.fetched.elapsed() < USABLE);
        for (id, key) in keys.flat_map(|keys| &keys.all) {
            if key.family() != header.alg.family() || header.kid.is_some() && header.kid != *id {
                continue;
            }
            let fault = match jsonwebtoken::decode(token, key, &validation)
                .map_err(|it| it.into_kind())
            {
                Ok(decoded) => return Ok(Some(decoded.claims)),
                Err(ErrorKind::InvalidSignature) => continue,
                Err(ErrorKind::ExpiredSignature) => "has expired".into(),
                Err(ErrorKind::ImmatureSignature) => "is not valid yet".into(),
                Err(ErrorKind::InvalidIssuer) => "has another issuer than oidc.issuer".into(),
                Err(ErrorKind::InvalidAudience) => "has another audience than oidc.audience".into(),
                Err(ErrorKind::MissingRequiredClaim(claim)) => format!("has no `{claim}` claim"),
                Err(_) => "is malformed".into(),
            };
            return Err(format!("The token {fault}"));
        }
        Ok(None)
    }

    fn claims(&self, payload: &Payload) -> Result<Token, String> {
        let Oidc { user_claim, roles_claim, .. } = &self.settings;
        // The library's allowance for clocks is meant for `nbf`. Expiry gets none.
        let expires = payload.get("exp").and_then(Value::as_f64).unwrap_or_default();
        let expires = Timestamp::from_second(expires as i64).unwrap_or(Timestamp::MAX);
        if expires <= Timestamp::now() {
            return Err("The token has expired".into());
        }
        let user = (claim(payload, user_claim).and_then(Value::as_str))
            .filter(|user| (1..=MOST_NAME).contains(&user.len()))
            .ok_or_else(|| format!("The token has no `{user_claim}` claim to name a user"))?;
        // At many providers people can type in any address.
        let verified = payload.get("email_verified");
        if user_claim == "email" && verified.is_some_and(|it| it == false || it == "false") {
            return Err("The token's email address is not verified".into());
        }
        let roles = match roles_claim.as_ref().and_then(|name| claim(payload, name)) {
            Some(Value::Array(all)) => {
                all.iter().filter_map(Value::as_str).map(Into::into).collect()
            }
            Some(Value::String(all)) => all.split_whitespace().map(Into::into).collect(),
            _ => Vec::new(),
        };
        Ok(Token { user: user.into(), roles, expires, oidc: self.settings.clone() })
    }

    async fn renew(&self, attempts: &mut Attempts) {
        if attempts.last.is_some_and(|last| last.elapsed() < BETWEEN_FETCHES) {
            return;
        }
        let fetched = tokio::time::timeout(FETCH_TIMEOUT, self.fetch()).await;
        let fetched = fetched.context("it is too slow").flatten();
        let was_failing = std::mem::replace(&mut attempts.failing, fetched.is_err());
        attempts.last = Some(Instant::now());
        match fetched {
            Ok(keys) => self.keys.store(Some(Arc::new(keys))),
            Err(_) if was_failing => {}
            Err(error) => tracing::warn!("cannot fetch the identity provider's keys: {error:#}"),
        }
    }

    async fn fetch(&self) -> anyhow::Result<Keys> {
        let issuer = &self.settings.issuer;
        let transport =
            Transport::new(self.outbound.pools(), &Url::parse(issuer)?, &Arc::default(), []);
        let url = issuer_metadata(&transport, issuer).await?.jwks_uri;
        let url = url.context("its metadata has no jwks_uri")?;
        let set: Value = transport.get_json(&url).await?.unwrap_or_default();
        // A key of a kind that is unknown here must not spoil the others.
        let usable = |jwk: &Value| {
            let jwk: Jwk = serde_json::from_value(jwk.clone()).ok()?;
            let key = DecodingKey::from_jwk(&jwk).ok()?;
            let signs = jwk.common.public_key_use.is_none_or(|it| it == PublicKeyUse::Signature);
            signs.then_some((jwk.common.key_id, key))
        };
        let keys = set["keys"].as_array();
        ensure!(keys.is_some(), "{url} holds no key set");
        let all = keys.into_iter().flatten().filter_map(usable).take(MOST_KEYS).collect();
        Ok(Keys { fetched: Instant::now(), all })
    }
}

/// By its whole name, which is often a URL, or else by a path such as `realm_access.roles`.
fn claim<'a>(payload: &'a Payload, name: &str) -> Option<&'a Value> {
    payload.get(name).or_else(|| {
        let (first, rest) = name.split_once('.')?;
        claim(payload.get(first)?.as_object()?, rest)
    })
}
