//! Credentials that differ by user. They are built once, with a blank for each `${user:…}`, and a
//! user's secrets are filled in when that user needs them.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use super::http::{Auth, HttpOptions, OAuth};
use super::secret_use::SecretUse;
use crate::secret::{OwnedCredentials, Secret, credentials_in};
use crate::store::AccountNumber;
use crate::util::{hex, random_bytes};

/// It stands on both sides of a secret's name. It is random, so that no file or variable has it.
static BLANK_EDGE: LazyLock<String> = LazyLock::new(|| format!("<{}>", hex(&random_bytes::<16>())));

/// The text that stands for `${user:NAME}` until a user's copy is made.
pub fn blank(name: &str) -> String {
    format!("{0}{name}{0}", *BLANK_EDGE)
}

/// The names of the blanks in `text`, and the text that is around them.
pub fn split_blanks(text: &str) -> (Vec<&str>, String) {
    let parts: Vec<_> = text.split(&*BLANK_EDGE).collect();
    let names = parts.iter().copied().skip(1).step_by(2).collect();
    (names, parts.into_iter().step_by(2).collect())
}

/// `text` with each blank replaced by what `fill` gives for its position and its name.
pub fn fill_blanks(text: &str, fill: impl Fn(usize, &str) -> String) -> String {
    let mut filled = String::new();
    for (position, part) in text.split(&*BLANK_EDGE).enumerate() {
        if position % 2 == 0 {
            filled += part;
        } else {
            filled += &fill(position / 2, part);
        }
    }
    filled
}

/// By name. `None` for one that an offline load could not read.
pub type NamedSecrets = BTreeMap<String, Option<Secret>>;

/// All that one user's copy of any settings is made from.
#[derive(PartialEq)]
pub struct UserValues {
    pub name: Arc<str>,
    pub account: AccountNumber,
    /// Those of the files, and in a server's holders also those that are given for it.
    pub secrets: NamedSecrets,
    /// By server, what they have given themselves.
    pub given: BTreeMap<String, NamedSecrets>,
}

impl UserValues {
    pub fn fill(&self, text: &str) -> String {
        fill_blanks(text, |_, name| match self.secrets.get(name) {
            Some(Some(secret)) => secret.expose().into(),
            _ => format!("${{user:{name}}}"),
        })
    }

    pub fn fill_secret(&self, secret: &Secret) -> Secret {
        Secret::new(self.fill(secret.expose()))
    }
}

/// By name, the users who have all the secrets that some settings need.
pub type CredentialHolders = BTreeMap<Arc<str>, Arc<UserValues>>;

/// The [`HttpOptions`] of a tool or a server, with blanks. Tools whose options are equal share one.
pub struct PersonalCredentials {
    pub holders: Arc<CredentialHolders>,
    pub http: Arc<HttpOptions>,
    /// The names and values of the variables and headers that have a blank. Which of their parts
    /// are credentials only shows once they are filled.
    pub named_values: Vec<(String, Secret)>,
    /// Each secret that it needs, by name.
    pub uses: BTreeMap<String, SecretUse>,
}

impl PersonalCredentials {
    /// The server, or the group of declared tools.
    pub fn server(&self) -> &str {
        &self.http.credentials.server
    }

    pub fn is_held_by(&self, user: Option<&str>) -> bool {
        user.is_some_and(|user| self.holders.contains_key(user))
    }

    /// Whether the user is no holder, and would be one after giving what the files lack.
    pub fn can_be_completed_by(&self, user: &UserValues) -> bool {
        let lacking = || self.uses.iter().filter(|(name, _)| !user.secrets.contains_key(*name));
        !self.holders.contains_key(&user.name)
            && lacking().next().is_some()
            && lacking().all(|(_, used_as)| used_as.can_be_given())
    }

    /// What is hidden in all that is sent to this user. `None` if they are no holder.
    pub fn to_hide_from(&self, user: &str) -> Option<OwnedCredentials> {
        Some(self.owned_by(self.holders.get(user)?))
    }

    /// What that is before the blanks are filled, for comparing.
    pub fn to_hide(&self) -> (&[Secret], &[(String, Secret)]) {
        (&self.http.credentials.values, &self.named_values)
    }

    fn owned_by(&self, user: &UserValues) -> OwnedCredentials {
        let OwnedCredentials { server, values, .. } = &self.http.credentials;
        let mut values: Vec<_> = values.iter().map(|value| user.fill_secret(value)).collect();
        for (name, value) in &self.named_values {
            let found = credentials_in(name, &user.fill(value.expose()));
            values.extend(found.into_iter().map(Secret::new));
        }
        OwnedCredentials { server: server.clone(), user: Some(user.name.clone()), values }
    }

    pub fn http_for(&self, user: &UserValues) -> Arc<HttpOptions> {
        let HttpOptions { auth, headers, tls, redactor, credentials: _ } = &*self.http;
        let headers = headers.iter().map(|(name, value)| (name.clone(), user.fill_secret(value)));
        Arc::new(HttpOptions {
            auth: fill_auth(auth, user),
            headers: headers.collect(),
            tls: tls.clone(),
            redactor: redactor.map(|secret| user.fill_secret(secret)),
            credentials: self.owned_by(user),
        })
    }
}

fn fill_auth(auth: &Auth, user: &UserValues) -> Auth {
    let fill = |secret| user.fill_secret(secret);
    match auth {
        Auth::None | Auth::PrivateUrl => auth.clone(),
        Auth::Bearer(token) => Auth::Bearer(fill(token)),
        Auth::Header { name, token } => Auth::Header { name: name.clone(), token: fill(token) },
        Auth::Param { name, token } => Auth::Param { name: name.clone(), token: fill(token) },
        Auth::Basic { username, password } => {
            Auth::Basic { username: user.fill(username), password: fill(password) }
        }
        Auth::OAuth(shared) if shared.user.is_none() => auth.clone(),
        Auth::OAuth(oauth) => Auth::OAuth(OAuth {
            user: Some(user.name.to_string()),
            account: user.account,
            client_id: oauth.client_id.as_ref().map(|id| user.fill(id)),
            client_secret: oauth.client_secret.as_ref().map(fill),
            ..oauth.clone()
        }),
    }
}
