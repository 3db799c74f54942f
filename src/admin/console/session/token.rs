//! What a session holds, how it is signed, and when it stops being valid.
//!
//! Its expiry is in wall-clock time, because other processes must be able to check it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::{Desired, Oidc, User};
use crate::protocol::{Json, unique_id};
use crate::secret::Signer;
use crate::state::{SignedInBy, Unlisted};
use crate::table::Credential;

pub const SESSION_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// Signed along with the session, so that no other token of the gateway's passes for one.
const SIGNING_CONTEXT: &[u8] = b"console session";

/// Its JSON is the payload of the cookie.
#[derive(Serialize, Deserialize)]
pub struct Session {
    /// In Unix seconds.
    pub(super) expires: i64,
    pub(super) id: u64,
    /// The user's name, and a digest of their password or of the provider's settings. `None` for the
    /// operator.
    user: Option<(String, String)>,
    /// Set if they signed in through `oidc`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    provider: Option<ProviderSignIn>,
}

#[derive(Serialize, Deserialize)]
struct ProviderSignIn {
    unlisted: Option<Unlisted>,
}

impl Session {
    /// `user` is `None` for the operator.
    pub(super) fn new(user: Option<&User>, now: Timestamp) -> Self {
        Self {
            expires: now.as_second() + SESSION_LIFETIME.as_secs().cast_signed(),
            id: unique_id(),
            user: user.map(|user| (user.name.clone(), user.password_digest())),
            provider: None,
        }
    }

    pub(super) fn through_provider(
        oidc: &Oidc,
        user: &str,
        unlisted_roles: Option<Vec<String>>,
        now: Timestamp,
    ) -> Self {
        Self {
            user: Some((user.into(), oidc.identity_digest())),
            provider: Some(ProviderSignIn {
                unlisted: unlisted_roles.map(|roles| Unlisted { roles, since: now }),
            }),
            ..Self::new(None, now)
        }
    }

    pub(super) fn to_token(&self, signer: &Signer) -> String {
        signer.sign(SIGNING_CONTEXT, Json::of(self).as_bytes())
    }

    /// Reads the first token that has a good signature, and checks nothing else.
    pub(super) fn from_tokens<'a>(
        signer: &Signer,
        mut tokens: impl Iterator<Item = &'a [u8]>,
    ) -> Option<Self> {
        let payload = tokens.find_map(|token| signer.verify(SIGNING_CONTEXT, token))?;
        serde_json::from_slice(&payload).ok()
    }

    /// A session ends early once the way in which it began would no longer lead to its user. The
    /// operator's ends when an admin can sign in.
    pub(super) fn is_valid(&self, desired: &Desired, now: Timestamp) -> bool {
        if self.expires <= now.as_second() {
            return false;
        }
        let (Some((name, _)), Some(signed_in_by)) = (&self.user, self.signed_in_by()) else {
            let has_provider = desired.settings.sign_in_provider().is_some();
            let can_sign_in = |user: &User| has_provider || user.password_hash.is_some();
            return !desired.users.iter().any(|user| user.admin && can_sign_in(user));
        };
        desired.accounts.of(name).owns_token(self.issued())
            && desired.bears_out(name, &signed_in_by)
            && signed_in_by.unlisted().is_none_or(|unlisted| now < unlisted.expires())
    }

    /// In Unix seconds.
    pub(super) fn issued(&self) -> i64 {
        self.expires.saturating_sub(SESSION_LIFETIME.as_secs().cast_signed())
    }

    /// How the user showed who they are. `None` for the operator.
    pub fn signed_in_by(&self) -> Option<SignedInBy> {
        let (_, digest) = self.user.clone()?;
        Some(match &self.provider {
            Some(ProviderSignIn { unlisted }) => {
                SignedInBy::Provider { settings: digest, unlisted: unlisted.clone() }
            }
            None => SignedInBy::Password(digest),
        })
    }

    pub fn is_operator(&self) -> bool {
        self.user.is_none()
    }

    pub fn credential(&self) -> Credential {
        let Some((name, _)) = &self.user else { return Credential::Operator };
        let user = name.as_str().into();
        match self.provider.as_ref().and_then(|provider| provider.unlisted.as_ref()) {
            Some(unlisted) => Credential::Unlisted { user, roles: unlisted.roles[..].into() },
            None => Credential::User(user),
        }
    }

    /// Every form carries this, to prove that it came from a page of this session.
    pub fn csrf_token(&self, signer: &Signer) -> String {
        signer.sign(self.csrf_context().as_bytes(), b"")
    }

    pub fn verify_csrf_token(&self, signer: &Signer, token: &str) -> bool {
        signer.verify(self.csrf_context().as_bytes(), token.as_bytes()).is_some()
    }

    fn csrf_context(&self) -> Json {
        Json::of(&("form", self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Loader;
    use crate::store::StateFolder;

    const SECOND: Duration = Duration::from_secs(1);

    /// An admin called `ada`, alone. Her password's hash is made of `filler`.
    fn with_password(filler: &str) -> Desired {
        let hash = format!("$2b$04${}", filler.repeat(53));
        load(&format!("users: [{{name: ada, admin: true, password_hash: {hash}}}]"))
    }

    fn load(yaml: &str) -> Desired {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("remora.yaml");
        std::fs::write(&path, yaml).unwrap();
        Loader::new(&path, &StateFolder::at(folder.path()).unwrap()).load().result.unwrap()
    }

    #[test]
    fn a_session_expires_after_seven_days() {
        let desired = with_password("e");
        let start = Timestamp::now();
        let session = Session::new(desired.users.first(), start);
        let a_week_later = start + Duration::from_secs(7 * 24 * 3600);
        assert!(session.is_valid(&desired, a_week_later - SECOND));
        assert!(!session.is_valid(&desired, a_week_later));
    }

    #[test]
    fn a_session_ends_with_a_new_password_or_with_its_user() {
        let now = Timestamp::now();
        let session = Session::new(with_password("e").users.first(), now);
        assert!(session.is_valid(&with_password("e"), now));
        assert!(!session.is_valid(&with_password("u"), now));
        assert!(!session.is_valid(&load("users: []"), now));
    }

    #[test]
    fn the_operators_session_ends_once_an_admin_has_a_password() {
        let now = Timestamp::now();
        let session = Session::new(None, now);
        assert!(session.is_valid(&load("users: []"), now));
        assert!(!session.is_valid(&with_password("e"), now));
    }

    #[test]
    fn the_session_of_somebody_whom_no_file_lists_lasts_a_day() {
        let desired = load("oidc: {issuer: https://sso.example, client_id: remora}");
        let oidc = desired.settings.oidc.as_ref().unwrap();
        let start = Timestamp::now();
        let session = Session::through_provider(oidc, "eve", Some(Vec::new()), start);
        let a_day_later = start + Duration::from_secs(24 * 3600);
        assert!(session.is_valid(&desired, a_day_later - SECOND));
        assert!(!session.is_valid(&desired, a_day_later));
    }
}
