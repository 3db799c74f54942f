//! Text that must not be shown.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

pub const MASK: &str = "***";

/// Text that is or may hold a secret. It cannot be displayed or serialized.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(Arc<str>);

impl Secret {
    pub fn new(text: impl Into<Arc<str>>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// Shorter values also occur inside ordinary words, so they are masked only where they stand alone.
const DISTINCTIVE: usize = 8;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Masks known secrets in text that somebody else wrote, such as an error or a line of stderr.
#[derive(Clone, Default)]
pub struct Redactor(Arc<Known>);

#[derive(Default)]
struct Known {
    secrets: Vec<Secret>,
    /// Worked out at the first use, since most backends never fail.
    spellings: OnceLock<Vec<String>>,
}

impl Redactor {
    pub fn new(secrets: impl IntoIterator<Item = Secret>) -> Self {
        let mut secrets: Vec<_> = secrets.into_iter().collect();
        secrets.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        secrets.dedup();
        Self(Arc::new(Known { secrets, spellings: OnceLock::new() }))
    }

    /// Also masks these, such as a token that was issued after the files were read.
    pub fn with(&self, more: impl IntoIterator<Item = Secret>) -> Self {
        Self::new(self.0.secrets.iter().cloned().chain(more))
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut found = Vec::new();
        for spelling in self.spellings() {
            let places = text.match_indices(spelling).map(|(at, _)| (at, at + spelling.len()));
            found.extend(places.filter(|&(start, end)| {
                spelling.len() >= DISTINCTIVE
                    || !text[..start].ends_with(char::is_alphanumeric)
                        && !text[end..].starts_with(char::is_alphanumeric)
            }));
        }
        if found.is_empty() {
            return text.into();
        }
        // Secrets may overlap, so all are found before any is replaced.
        found.sort_unstable();
        let (mut masked, mut done) = (String::new(), 0);
        for (start, end) in found {
            if start >= done {
                masked.extend([&text[done..start], MASK]);
            }
            done = done.max(end);
        }
        (masked + &text[done..]).into()
    }

    fn spellings(&self) -> &[String] {
        self.0.spellings.get_or_init(|| {
            let parts = self.0.secrets.iter().flat_map(|secret| parts(secret.expose()));
            let mut all: Vec<_> =
                parts.filter(|part| !is_trivial(part)).flat_map(encodings).collect();
            all.sort_unstable();
            all.dedup();
            all
        })
    }
}

impl PartialEq for Redactor {
    fn eq(&self, other: &Self) -> bool {
        self.0.secrets == other.0.secrets
    }
}

impl Hash for Redactor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.secrets.hash(state);
    }
}

/// Whether a header, variable, field or flag with this name is likely to hold a secret.
pub fn is_sensitive_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words = ["token", "secret", "key", "pass", "pwd", "auth", "credential", "cookie", "sig"];
    words.iter().any(|word| name.contains(word))
}

/// The values of flags such as `--token`, each with the index of the word that holds it.
pub fn secret_arguments(words: &[String]) -> impl Iterator<Item = (usize, &str)> {
    let flags = words.iter().enumerate().filter(|(_, word)| word.starts_with('-'));
    flags.filter_map(|(index, word)| match word.split_once('=') {
        Some((flag, value)) => is_sensitive_name(flag).then_some((index, value)),
        None => {
            let value = words
                .get(index + 1)
                .filter(|next| is_sensitive_name(word) && !next.starts_with('-'))?;
            Some((index + 1, value.as_str()))
        }
    })
}

/// Switches, ports and the like, which a reference may hold but which are no secret.
fn is_trivial(value: &str) -> bool {
    value.len() < 4
        || value.parse::<u16>().is_ok()
        || ["true", "false", "null", "none", "debug", "info", "warn", "error"]
            .iter()
            .any(|word| value.eq_ignore_ascii_case(word))
}

/// The secret, and the pieces of it that are shown on their own: the lines of a key file, the
/// token after `Bearer`, the path and the query values of a URL.
fn parts(secret: &str) -> Vec<String> {
    let mut parts = vec![secret.to_owned()];
    let long = |piece: &&str| piece.len() >= DISTINCTIVE;
    parts.extend(secret.lines().map(str::trim).filter(long).map(String::from));
    let schemes = ["Bearer ", "Basic ", "Token ", "token "];
    parts.extend(schemes.iter().find_map(|scheme| secret.strip_prefix(scheme)).map(String::from));
    if let Ok(url) = url::Url::parse(secret)
        && url.has_host()
    {
        let decoded = |piece: &str| percent_decode_str(piece).decode_utf8_lossy().into_owned();
        let whole = [&url[url::Position::BeforePath..], url.path()].into_iter();
        let pieces = whole.chain(url.path().split('/')).chain(url.query()).filter(long);
        for piece in pieces.chain(url.password()).chain(Some(url.username()).filter(long)) {
            parts.extend([piece.to_owned(), decoded(piece)]);
        }
        let values = url.query_pairs().map(|(_, value)| value.into_owned());
        parts.extend(values.filter(|value| value.len() >= DISTINCTIVE));
    }
    parts
}

/// The forms in which a value travels in URLs, forms, JSON and Basic credentials.
fn encodings(value: String) -> [String; 7] {
    let quoted = serde_json::Value::from(value.as_str()).to_string();
    let json = &quoted[1..quoted.len() - 1];
    [
        utf8_percent_encode(&value, RESERVED).to_string(),
        utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string(),
        url::form_urlencoded::byte_serialize(value.as_bytes()).collect(),
        json.replace('/', "\\/"),
        json.to_owned(),
        BASE64_STANDARD.encode(&value),
        value,
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(secrets: &[&str], text: &str) -> String {
        Redactor::new(secrets.iter().copied().map(Secret::new)).redact(text).into_owned()
    }

    #[test]
    fn a_secret_is_masked_in_every_form_that_it_travels_in() {
        let text = r#"p"ss w/rd, p%22ss%20w%2Frd, p%22ss+w%2Frd, p\"ss w/rd, p\"ss w\/rd"#;
        assert_eq!(redact(&["p\"ss w/rd"], text), "***, ***, ***, ***, ***");
        assert_eq!(redact(&["ann:hunter2"], "Basic YW5uOmh1bnRlcjI="), "Basic ***");
        assert_eq!(redact(&["Bearer abcdefgh"], "bad token abcdefgh"), "bad token ***");
    }

    #[test]
    fn the_parts_of_a_private_url_are_masked() {
        let url = "https://ha.lan/mcp/private_9f8e7d?sig=0123456789";
        let text = "no route /mcp/private_9f8e7d, private_9f8e7d or 0123456789 at /mcp";
        assert_eq!(redact(&[url], text), "no route ***, *** or *** at /mcp");
    }

    #[test]
    fn overlapping_secrets_leave_nothing_of_either() {
        assert_eq!(redact(&["abcdefgh", "efghijkl"], "<abcdefghijkl>"), "<***>");
    }

    #[test]
    fn trivial_and_short_values_do_not_mangle_text() {
        let text = "true: 1 of 8080 passwords is pass";
        assert_eq!(
            redact(&["1", "true", "", "8080", "pass"], text),
            "true: 1 of 8080 passwords is ***"
        );
    }
}
