//! Working out what a tool or a server does with each `${user:…}` secret.
//!
//! A user who chooses a credential can only act as somebody whose credential they know. One who
//! chooses anything else could name a host, a file, or another person. So a secret counts as a
//! setting unless its place or a name shows that it is a credential.

use std::collections::BTreeMap;

use crate::config::desired::{Auth, HttpOptions, SecretUse, fill_blanks, split_blanks};
use crate::secret::{Secret, credentials_in, words_of};

/// The last words of names.
const CREDENTIAL_WORDS: &str = "key pass passwd passphrase pwd pw pin pat jwt bearer auth \
                                authorization cookie";
const USERNAME_WORDS: &str = "user username email login";
/// The words before a last `id` or `key` that make it a username or a credential. Others may name
/// a tenant or a project.
const ID_KINDS: &str = "user client key";
const KEY_KINDS: &str = "api access secret private auth";
/// The ends of names, which count without a separator too, as in `PGPASSWORD` and `PYTHONPATH`.
const CREDENTIAL_ENDINGS: &str = "token secret password apikey";
const LOCATION_ENDINGS: &str = "file path dir directory folder home url uri dsn host hostname \
                                domain server endpoint address proxy sock socket config \
                                credentials command cmd options opts args preload askpass";

/// `named_values` are the variables and headers that have a blank.
pub fn secret_uses(
    http: &HttpOptions,
    named_values: &[(String, Secret)],
) -> BTreeMap<String, SecretUse> {
    let mut uses = Uses::default();
    let has_shared = has_shared_credential(http);
    // Beside a shared credential a wrong guess would let a user act with it, so the name must be clear.
    let is_credential_name =
        |name: &str| is_credential_name(name) && !(has_shared && is_vague_key(name));
    match &http.auth {
        Auth::Header { name, token } if has_shared && !is_credential_name(name.as_str()) => {
            uses.add_doubtful_token(token.expose(), is_credential_name);
        }
        Auth::Param { name, token } if has_shared && !is_credential_name(name) => {
            uses.add_doubtful_token(token.expose(), is_credential_name);
        }
        auth => uses.add_auth(auth),
    }
    let mut usernames = Vec::new();
    for (name, value) in named_values {
        let value = value.expose();
        let (secrets, rest) = split_blanks(value);
        for (position, secret) in secrets.iter().copied().enumerate() {
            let is_alone = secrets.len() == 1;
            let is_named = is_credential_name(name) || is_credential_name(secret);
            let is_location = is_location_name(name) || is_location_name(secret);
            if is_named && !is_location && is_alone && is_scheme_or_empty(&rest, value) {
                uses.add(secret, SecretUse::Whole);
            } else if is_credential_field(name, value, position)
                || (is_credential_name(name) && !is_location && !rest.contains(['/', '\\', '.']))
            {
                uses.add(secret, SecretUse::Embedded);
            } else if is_alone && rest.is_empty() && is_username(name) {
                usernames.push(secret);
            } else {
                uses.add(secret, SecretUse::Setting);
            }
        }
    }
    // A server checks a username against the user's own credential, but believes it beside any other.
    let is_checked = uses.0.values().any(|it| it.can_be_given()) && !has_shared;
    for secret in usernames {
        uses.add(secret, if is_checked { SecretUse::Whole } else { SecretUse::Setting });
    }
    uses.0
}

#[derive(Default)]
struct Uses(BTreeMap<String, SecretUse>);

impl Uses {
    fn add(&mut self, secret: &str, new: SecretUse) {
        let known = self.0.entry(secret.into()).or_insert(new);
        *known = new.max(*known);
    }

    fn add_auth(&mut self, auth: &Auth) {
        match auth {
            Auth::None | Auth::PrivateUrl => {}
            Auth::Bearer(token) | Auth::Header { token, .. } | Auth::Param { token, .. } => {
                self.add_field(token.expose(), SecretUse::Whole);
            }
            Auth::Basic { username, password } => {
                self.add_field(password.expose(), SecretUse::Whole);
                // Some APIs take the key as the username, with any password.
                let is_key = split_blanks(username).0.into_iter().all(is_credential_name);
                let is_own = has_blank(password) || is_key;
                let alone = if is_own { SecretUse::BasicUsername } else { SecretUse::Setting };
                self.add_field(username, alone);
            }
            Auth::OAuth(oauth) => {
                if let Some(secret) = &oauth.client_secret {
                    self.add_field(secret.expose(), SecretUse::Whole);
                }
                if let Some(id) = &oauth.client_id {
                    let is_own = oauth.client_secret.as_ref().is_none_or(has_blank);
                    self.add_field(id, if is_own { SecretUse::Whole } else { SecretUse::Setting });
                }
            }
        }
    }

    /// For a token in a place that could as well hold a username.
    fn add_doubtful_token(&mut self, text: &str, is_credential_name: impl Fn(&str) -> bool) {
        let is_named = split_blanks(text).0.into_iter().all(is_credential_name);
        self.add_field(text, if is_named { SecretUse::Whole } else { SecretUse::Setting });
    }

    /// `alone` is the use of a secret that is all of `text`.
    fn add_field(&mut self, text: &str, alone: SecretUse) {
        let (secrets, rest) = split_blanks(text);
        let is_alone = secrets.len() == 1 && is_scheme_or_empty(&rest, text);
        for secret in secrets {
            self.add(secret, if is_alone { alone } else { alone.max(SecretUse::Embedded) });
        }
    }
}

/// Whether `rest`, which is `text` without its blank, is nothing or a word before it, as `Bearer `.
fn is_scheme_or_empty(rest: &str, text: &str) -> bool {
    let is_word = |word: &str| word.chars().all(|c| c.is_ascii_alphabetic());
    rest.is_empty() || (text.starts_with(rest) && rest.strip_suffix(' ').is_some_and(is_word))
}

/// Whether the blank at `position` is the password in a URL, or a field of JSON, a connection
/// string or a command line whose name suggests a secret.
fn is_credential_field(name: &str, value: &str, position: usize) -> bool {
    const SAMPLE_TOKEN: &str = "q7Zk2Xv9Lm4Rb8Tw";
    let sample = fill_blanks(value, |at, _| if at == position { SAMPLE_TOKEN } else { "x" }.into());
    let is_sample = |found: &String| {
        let before = found.strip_suffix(SAMPLE_TOKEN);
        *found != sample && before.is_some_and(|before| is_scheme_or_empty(before, found))
    };
    credentials_in(name, &sample).iter().any(is_sample)
}

fn has_shared_credential(http: &HttpOptions) -> bool {
    http.tls.cert_and_key.is_some()
        || matches!(&http.auth, Auth::OAuth(oauth) if oauth.user.is_none())
        || !http.credentials.values.iter().all(has_blank)
}

fn has_blank(text: &Secret) -> bool {
    !split_blanks(text.expose()).0.is_empty()
}

fn is_credential_name(name: &str) -> bool {
    // `PWD` is the shell's working directory.
    name != "PWD" && (has_last_word(name, CREDENTIAL_WORDS) || has_ending(name, CREDENTIAL_ENDINGS))
}

fn is_vague_key(name: &str) -> bool {
    last_word(name) == "key" && !has_kind(name, KEY_KINDS)
}

fn is_username(name: &str) -> bool {
    has_last_word(name, USERNAME_WORDS) || (last_word(name) == "id" && has_kind(name, ID_KINDS))
}

/// Whether the last word but one is among `kinds`.
fn has_kind(name: &str, kinds: &str) -> bool {
    let words = words_of(name);
    words.iter().rev().nth(1).is_some_and(|word| kinds.split(' ').any(|kind| kind == word))
}

fn is_location_name(name: &str) -> bool {
    has_ending(name, LOCATION_ENDINGS)
}

fn has_last_word(name: &str, words: &str) -> bool {
    let last = last_word(name);
    words.split(' ').any(|word| word == last)
}

fn has_ending(name: &str, endings: &str) -> bool {
    let last = last_word(name);
    endings.split(' ').any(|ending| last.ends_with(ending))
}

/// In lower case, and without a number after it.
fn last_word(name: &str) -> String {
    words_of(name.trim_end_matches(|c: char| c.is_ascii_digit())).pop().unwrap_or_default()
}
