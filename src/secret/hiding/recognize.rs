//! Which parts of a configured value are credentials.
//!
//! One that is missed leaks, and a setting that is taken for one spoils results. So a name that
//! suggests a credential is believed, unless the value too shows that it is none.

use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::{Position, Url};

use crate::secret::sensitive::is_sensitive_name;

/// These suggest a credential only as whole words: `GITHUB_PAT` does, and `PATH` does not.
const CREDENTIAL_WORDS: [&str; 4] = ["pw", "pat", "jwt", "bearer"];

/// What holds a word such as `key` or `auth` by chance.
const LOOKALIKES: &str = "keyword keycloak author assign design signal insight bypass compass \
                          tokenizer sort_key partition_key no_auth";

/// The last words of names that are about a credential, or about anything else, and hold none.
const SETTING_WORDS: &str = "host hostname domain server region type mode method scope scopes \
                             issuer audience name user username email file dir folder sock model \
                             project agent";

/// The credentials in the value of a variable, header, flag or field: all of it if its name
/// suggests one, and those inside a URL, a connection string, a command line or JSON.
pub fn credentials_in(name: &str, value: &str) -> Vec<String> {
    let mut found = Vec::new();
    if is_credential(name, value) {
        found.push(value.into());
    }
    if let Ok(json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(value) {
        found.extend(in_json(name, &json));
        return found;
    }
    found.extend(in_logins(value));
    found.extend(in_fields(name, value));
    let words: Vec<_> =
        value.split_whitespace().map(|word| word.trim_matches(['"', '\''])).collect();
    for (flag, value) in with_flags(&words) {
        if is_credential(flag, value) {
            found.push(value.into());
        }
    }
    // A whole header, as `--header` takes it.
    if let Some((header, value)) = value.split_once(':')
        && header.chars().all(is_name_character)
        && !value.starts_with("//")
        && is_credential(header, value.trim())
    {
        found.push(value.trim().into());
        found.extend(in_fields(header, value));
    }
    found
}

pub fn credentials_in_command(words: &[String]) -> Vec<String> {
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    with_flags(&words).flat_map(|(flag, value)| credentials_in(flag, value)).collect()
}

/// Whether all of `value` is a credential, going by its name.
pub fn is_credential(name: &str, value: &str) -> bool {
    let is_origin = value.contains("://") && is_only_a_host(value);
    is_credential_name(name) && !is_origin && !is_named_setting(name, value)
}

/// For a value that may be a credential whatever its name. It is plainly none if it is a host, a
/// folder, a media type or the like.
pub fn is_plain_setting(name: &str, value: &str) -> bool {
    let is_path = value.contains('/') && !value.contains(['@', '?']) && is_made_of_words(value);
    is_only_a_host(value) || is_path || is_named_setting(name, value)
}

fn in_json(name: &str, json: &Value) -> Vec<String> {
    match json {
        Value::String(text) => credentials_in(name, text),
        Value::Array(items) => items.iter().flat_map(|item| in_json(name, item)).collect(),
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, field)| in_json(key, field)).collect()
        }
        _ => Vec::new(),
    }
}

/// From `user:password@`. URLs are taken apart by hand, because a URL parser refuses many that a
/// database driver accepts, such as those with several hosts.
fn in_logins(text: &str) -> Vec<String> {
    let mut found = Vec::new();
    for (start, separator) in text.match_indices("://") {
        let rest = &text[start + separator.len()..];
        let authority = rest.split(['/', '?', '#', ' ']).next().unwrap_or_default();
        let Some((login, _host)) = authority.rsplit_once('@') else { continue };
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        found.extend([password.into(), decode(password)]);
        if text[..start].ends_with("http") || text[..start].ends_with("https") {
            // A Basic header holds the base64 of the pair.
            found.push(format!("{}:{}", decode(user), decode(password)));
            // A user name without a password is usually a token.
            if password.is_empty() {
                found.push(decode(user));
            }
        }
    }
    // Go's MySQL driver takes `user:password@tcp(host)/database`.
    if let Some((login, _)) = text.split_once("@tcp(")
        && let Some((_, password)) = login.split_once(':')
    {
        found.push(password.into());
    }
    found
}

/// From `name=value`, as in a query, a connection string, a cookie header or `docker run -e`.
fn in_fields(outer_name: &str, text: &str) -> Vec<String> {
    let is_cookies = outer_name.to_ascii_lowercase().contains("cookie");
    // Between semicolons, a value may hold any of the other separators.
    let separators: &[char] = if text.contains(';') { &[';'] } else { &['?', '&', '#', ' ', '\n'] };
    let mut found = Vec::new();
    for (before, value) in text.split(separators).filter_map(|field| field.split_once('=')) {
        let name = before.trim_end().rsplit(|c| !is_name_character(c)).next().unwrap_or_default();
        let value = value.trim().trim_matches(['"', '\'']);
        if is_cookies || is_credential(name, value) {
            found.extend([value.into(), decode(value)]);
        }
    }
    found
}

/// Each value of a command with its flag, which is empty if it has none.
fn with_flags<'a>(words: &[&'a str]) -> impl Iterator<Item = (&'a str, &'a str)> {
    let previous_words = std::iter::once(&"").chain(words);
    previous_words.zip(words).filter_map(|(&previous, &word)| {
        if word.starts_with('-') {
            word.split_once('=')
        } else if previous.starts_with('-') && !previous.contains('=') {
            Some((previous, word))
        } else {
            Some(("", word))
        }
    })
}

/// Stricter than [`is_sensitive_name`]: masking too much in an error does no harm, but hiding an
/// author or a folder would spoil results.
fn is_credential_name(name: &str) -> bool {
    let words = words_of(name);
    if words.iter().any(|word| CREDENTIAL_WORDS.contains(&word.as_str())) {
        return true;
    }
    // The shell's working directory.
    if name == "PWD" {
        return false;
    }
    let mut name = name.to_ascii_lowercase().replace('-', "_");
    name = name.replace("authoriz", "auth").replace("authoris", "auth");
    for lookalike in LOOKALIKES.split(' ') {
        name = name.replace(lookalike, "_");
    }
    is_sensitive_name(&name)
}

/// Such as `AUTH_TYPE: client_credentials`. The name is not enough, because of `SLACK_TOKEN_USER`.
fn is_named_setting(name: &str, value: &str) -> bool {
    let last_word = words_of(name).pop().unwrap_or_default();
    SETTING_WORDS.split(' ').any(|word| word == last_word)
        && (is_only_a_host(value) || is_made_of_words(value))
}

/// The words of `API_KEY`, `api-key` or `apiKey`, in lower case.
pub fn words_of(name: &str) -> Vec<String> {
    let same_word = |a: &u8, b: &u8| !(a.is_ascii_lowercase() && b.is_ascii_uppercase());
    let runs = name.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    let words = runs.flat_map(|run| run.chunk_by(same_word));
    words.map(|word| String::from_utf8_lossy(word).to_ascii_lowercase()).collect()
}

/// Whether `text` has only short pieces, and words such as `Amsterdam` or `oauth2`.
fn is_made_of_words(text: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric()).all(|piece| {
        let letters = piece.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_word = letters.chars().skip(1).all(char::is_lowercase)
            && letters.len() < 20
            && piece.len() - letters.len() <= 2;
        piece.len() <= 5 || is_word
    })
}

/// Whether `text` is such as `wiki.example.com`, `10.0.0.5:8080` or `https://wiki/`.
fn is_only_a_host(text: &str) -> bool {
    let has_scheme = text.contains("://");
    let Ok(url) = Url::parse(&if has_scheme { text.into() } else { format!("http://{text}") })
    else {
        return false;
    };
    let has_more = !url[Position::BeforeUsername..Position::BeforeHost].is_empty()
        || !matches!(&url[Position::BeforePath..], "" | "/");
    // A token may have dots too, but then it has capitals or a long last part.
    let is_dotted_name = !text.contains(char::is_uppercase)
        && text.rsplit_once('.').is_some_and(|(_, last)| last.len() < 12);
    !has_more && (has_scheme || is_dotted_name)
}

fn is_name_character(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "-_.".contains(letter)
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_only_looks_like_a_credentials_is_not_one() {
        for name in ["Authorization", "X-Api-Key", "DB_PWD", "KEYCLOAK_SECRET", "/run/secrets/a"] {
            assert!(is_credential_name(name), "{name}");
        }
        for name in ["PWD", "PATH", "GIT_AUTHOR_NAME", "KEYCLOAK_URL", "assignee", "--no-auth"] {
            assert!(!is_credential_name(name), "{name}");
        }
    }

    #[test]
    fn any_text_is_taken() {
        let pieces = ["key", "=", ":", "://", "@", "@tcp(", " ", "--", ";", "é", "%", "[\"", "\"]"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String =
                (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!(credentials_in("token", &text).contains(&text) || is_only_a_host(&text));
        }
    }
}
