//! What a session holds, how it is signed, and when it stops being valid.
//!
//! Its expiry is in wall-clock time, because other processes must be able to check it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::{Accounts, User};
use crate::protocol::{Json, unique_id};
use crate::secret::{Signer, hash_key};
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
    /// The user's name and [`password_digest`], or `None` for the operator.
    user: Option<(String, String)>,
}

impl Session {
    /// `user` is `None` for the operator.
    pub(super) fn new(user: Option<&User>, now: Timestamp) -> Self {
        Self {
            expires: now.as_second() + SESSION_LIFETIME.as_secs().cast_signed(),
            id: unique_id(),
            user: user.map(|user| (user.name.clone(), password_digest(user))),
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

    /// A user's session ends early when they are removed or get a new password, and the operator's
    /// when an admin has a password.
    pub(super) fn is_valid(&self, users: &[User], now: Timestamp) -> bool {
        if self.expires <= now.as_second() {
            return false;
        }
        match &self.user {
            Some((name, digest)) => {
                users.iter().any(|user| user.name == *name && password_digest(user) == *digest)
            }
            None => !users.iter().any(|user| user.admin && user.password_hash.is_some()),
        }
    }

    /// Whether it was given to the account that has its user's name.
    pub(super) fn is_of_current_account(&self, accounts: &Accounts) -> bool {
        let issued = self.expires.saturating_sub(SESSION_LIFETIME.as_secs().cast_signed());
        self.user.as_ref().is_none_or(|(name, _)| accounts.of(name).owns_token(issued))
    }

    pub fn is_operator(&self) -> bool {
        self.user.is_none()
    }

    pub fn credential(&self) -> Credential {
        match &self.user {
            Some((name, _)) => Credential::User(name.as_str().into()),
            None => Credential::Operator,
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

/// Changes with the password. The cookie is readable, so it must not hold the password's own hash.
fn password_digest(user: &User) -> String {
    hash_key(user.password_hash.as_ref().map_or("", |hash| hash.expose()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Loader;
    use crate::store::StateFolder;

    const SECOND: Duration = Duration::from_secs(1);

    /// An admin called `ada`, alone. Her password's hash is made of `filler`.
    fn users_with_password(filler: &str) -> Vec<User> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("remora.yaml");
        let hash = format!("$2b$04${}", filler.repeat(53));
        std::fs::write(
            &path,
            format!("users: [{{name: ada, admin: true, password_hash: {hash}}}]"),
        )
        .unwrap();
        Loader::new(&path, &StateFolder::at(folder.path()).unwrap()).load().result.unwrap().users
    }

    #[test]
    fn a_session_expires_after_seven_days() {
        let users = users_with_password("e");
        let start = Timestamp::now();
        let session = Session::new(users.first(), start);
        let a_week_later = start + Duration::from_secs(7 * 24 * 3600);
        assert!(session.is_valid(&users, a_week_later - SECOND));
        assert!(!session.is_valid(&users, a_week_later));
    }

    #[test]
    fn a_session_ends_with_a_new_password_or_with_its_user() {
        let now = Timestamp::now();
        let session = Session::new(users_with_password("e").first(), now);
        assert!(session.is_valid(&users_with_password("e"), now));
        assert!(!session.is_valid(&users_with_password("u"), now));
        assert!(!session.is_valid(&[], now));
    }

    #[test]
    fn the_operators_session_ends_once_an_admin_has_a_password() {
        let now = Timestamp::now();
        let session = Session::new(None, now);
        assert!(session.is_valid(&[], now));
        assert!(!session.is_valid(&users_with_password("e"), now));
    }
}
