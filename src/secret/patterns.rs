//! The strings to search for when masking a secret: its parts, in every likely encoding.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::{Position, Url};

use super::value::Secret;
use crate::util::COMPONENT;

/// Text that is shorter than this also occurs by chance. So a short secret is masked only as a
/// whole word, and a short line or path segment of a secret is not searched for on its own.
pub const MIN_DISTINCTIVE_BYTES: usize = 8;

/// Anything shorter is too likely to be an ordinary word, and is not hidden in results.
const MIN_CREDENTIAL_CHARS: usize = 12;

/// What may come before the token in an `Authorization` header.
const AUTH_SCHEMES: [&str; 4] = ["Bearer ", "Basic ", "Token ", "token "];

const COMMON_WORDS: [&str; 8] = ["true", "false", "null", "none", "debug", "info", "warn", "error"];

/// Every string that would give away one of the secrets, without duplicates.
pub fn patterns_for(secrets: &[Secret]) -> Vec<String> {
    let mut patterns = Vec::new();
    for secret in secrets {
        for part in parts(secret.expose(), url_parts) {
            if !is_trivial(&part) {
                patterns.extend(json_escaped(&part));
                patterns.extend(encodings(part));
            }
        }
    }
    patterns.sort_unstable();
    patterns.dedup();
    patterns
}

/// Like [`patterns_for`], for hiding in results. JSON's escapes are left to the matcher.
pub fn credential_patterns<'a>(credentials: impl Iterator<Item = &'a Secret>) -> Vec<String> {
    let mut patterns = Vec::new();
    for part in credentials.flat_map(|credential| credential_parts(credential.expose())) {
        // Every PEM file has the same first and last line.
        let is_pem_boundary = part.starts_with("-----")
            && part.ends_with("-----")
            && part.matches("-----").count() == 2;
        let token = after_auth_scheme(&part).unwrap_or(&part);
        if token.chars().count() >= MIN_CREDENTIAL_CHARS && !is_pem_boundary {
            patterns.extend(encodings(part));
        }
    }
    patterns.sort_unstable();
    patterns.dedup();
    patterns
}

fn credential_parts(credential: &str) -> Vec<String> {
    let mut parts = parts(credential, credential_url_parts);
    // APIs have schemes of their own, such as `Bot` and `ApiKey`.
    if let Some((scheme, token)) = credential.split_once(' ')
        && scheme.chars().all(|c| c.is_ascii_alphabetic() || c == '-')
    {
        parts.push(token.to_owned());
    }
    parts
}

/// Fewer than [`url_parts`], which would hide ordinary words of a result.
fn credential_url_parts(url: &Url) -> Vec<String> {
    // The rest of a database's URL is the names of the user and the database.
    if !url.is_special() {
        let password = url.password().unwrap_or_default();
        return vec![password.into(), percent_decode_str(password).decode_utf8_lossy().into()];
    }
    // Such as `notifications`. The path as a whole stays hidden.
    let is_word_of_path = |part: &str| {
        part.len() < 20
            && part.chars().all(|c| c.is_ascii_lowercase())
            && url.path().split('/').any(|segment| segment == part)
    };
    url_parts(url).into_iter().filter(|part| !is_word_of_path(part)).collect()
}

fn after_auth_scheme(header: &str) -> Option<&str> {
    AUTH_SCHEMES.iter().find_map(|scheme| header.strip_prefix(scheme))
}

fn is_distinctive(text: &str) -> bool {
    text.len() >= MIN_DISTINCTIVE_BYTES
}

/// Switches, ports, log levels and the like. A reference such as `${env:PORT}` may hold one, but
/// it is no secret.
fn is_trivial(value: &str) -> bool {
    value.len() < 4
        || value.parse::<u16>().is_ok()
        || COMMON_WORDS.iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// The secret, and the parts of it that may be printed on their own: the lines of a key file, the
/// token after `Bearer`, and the private parts of a URL.
fn parts(secret: &str, parts_of_url: fn(&Url) -> Vec<String>) -> Vec<String> {
    let mut parts = vec![secret.to_owned()];
    for line in secret.lines().map(str::trim) {
        if is_distinctive(line) {
            parts.push(line.to_owned());
        }
    }
    if let Some(token) = after_auth_scheme(secret) {
        parts.push(token.to_owned());
    }
    if let Ok(url) = Url::parse(secret)
        && url.has_host()
    {
        parts.extend(parts_of_url(&url));
    }
    parts
}

/// Everything in a URL but its origin, both as it is written and percent-decoded.
fn url_parts(url: &Url) -> Vec<String> {
    let mut written = vec![&url[Position::BeforePath..], url.path(), url.username()];
    written.extend(url.path().split('/'));
    written.extend(url.query());
    written.retain(|part| is_distinctive(part));
    // A password is a secret even if it is short.
    written.extend(url.password());

    let mut parts = Vec::new();
    for part in written {
        parts.push(part.to_owned());
        parts.push(percent_decode_str(part).decode_utf8_lossy().into_owned());
    }
    for (_name, value) in url.query_pairs() {
        if is_distinctive(&value) {
            parts.push(value.into_owned());
        }
    }
    parts
}

/// A value inside a JSON string. Some encoders also escape slashes.
fn json_escaped(value: &str) -> [String; 2] {
    let json_string = serde_json::Value::from(value).to_string();
    let escaped = &json_string[1..json_string.len() - 1];
    [escaped.replace('/', "\\/"), escaped.to_owned()]
}

/// The forms in which a value travels in URLs, forms and Basic credentials.
pub fn encodings(value: String) -> [String; 5] {
    [
        utf8_percent_encode(&value, COMPONENT).to_string(),
        utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string(),
        url::form_urlencoded::byte_serialize(value.as_bytes()).collect(),
        BASE64_STANDARD.encode(&value),
        value,
    ]
}
