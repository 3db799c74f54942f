//! Masks known secrets in text that somebody else wrote, such as an error or a line of stderr.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use fixedbitset::FixedBitSet;

use super::hiding::Hider;
use super::patterns::{MIN_DISTINCTIVE_BYTES, patterns_for};
use super::value::{HIDDEN, MASK, Secret};

/// A set of secrets to mask. It is cheap to clone, and equal to any other with the same secrets.
#[derive(Clone, Default)]
pub struct Redactor {
    known: Arc<KnownSecrets>,
}

#[derive(Default)]
struct KnownSecrets {
    /// Sorted and without duplicates, so that equal sets compare and hash alike.
    secrets: Vec<Secret>,
    /// The strings to search for. Worked out at the first use, since most backends never fail.
    patterns: OnceLock<Vec<String>>,
}

impl Redactor {
    pub fn new(secrets: impl IntoIterator<Item = Secret>) -> Self {
        let mut secrets: Vec<_> = secrets.into_iter().collect();
        secrets.sort_unstable_by(|a, b| a.expose().cmp(b.expose()));
        secrets.dedup();
        Self { known: Arc::new(KnownSecrets { secrets, patterns: OnceLock::new() }) }
    }

    /// A redactor that also masks `more`, such as a token issued after the files were read.
    pub fn with(&self, more: impl IntoIterator<Item = Secret>) -> Self {
        Self::new(self.known.secrets.iter().cloned().chain(more))
    }

    /// A redactor for what `convert` makes of each secret.
    pub fn map(&self, convert: impl Fn(&Secret) -> Secret) -> Self {
        Self::new(self.known.secrets.iter().map(convert))
    }

    /// A redactor for text that has passed `hider`. It still knows a secret that had a credential
    /// in it, as a URL has a password.
    pub fn after(&self, hider: &Hider) -> Self {
        let secrets = self.known.secrets.iter();
        self.with(secrets.map(|secret| Secret::new(hider.hide_text(secret.expose()))))
    }

    /// Replaces each secret with [`MASK`]. Text that holds none is not copied.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        // Secrets may overlap, so all are found before any is replaced.
        let Some(is_secret) = self.find_secret_bytes(text) else { return Cow::Borrowed(text) };
        let mut masked = String::with_capacity(text.len());
        let mut handled_until = 0;
        for index in is_secret.ones() {
            // Secrets that overlap or touch share a mask.
            if index > handled_until || index == 0 {
                masked.push_str(&text[handled_until..index]);
                masked.push_str(MASK);
            }
            handled_until = index + 1;
        }
        masked.push_str(&text[handled_until..]);
        Cow::Owned(masked)
    }

    /// The bytes of `text` to mask, if any. A list of matches could be larger than the text.
    fn find_secret_bytes(&self, text: &str) -> Option<FixedBitSet> {
        let patterns = self.known.patterns.get_or_init(|| patterns_for(&self.known.secrets));
        let mut bytes = None;
        for pattern in patterns {
            for (start, _) in text.match_indices(pattern) {
                let range = start..start + pattern.len();
                let is_secret =
                    pattern.len() >= MIN_DISTINCTIVE_BYTES || is_whole_word(text, &range);
                if is_secret && !is_in_marker(text, &range) {
                    let bytes = bytes.get_or_insert_with(|| FixedBitSet::with_capacity(text.len()));
                    bytes.insert_range(range);
                }
            }
        }
        bytes
    }
}

fn is_whole_word(text: &str, range: &Range<usize>) -> bool {
    !text[..range.start].ends_with(char::is_alphanumeric)
        && !text[range.end..].starts_with(char::is_alphanumeric)
}

/// The marker stays whole, even if a secret is one of its words.
fn is_in_marker(text: &str, range: &Range<usize>) -> bool {
    let mut starts = range.end.saturating_sub(HIDDEN.len())..=range.start;
    starts.any(|start| text.as_bytes()[start..].starts_with(HIDDEN.as_bytes()))
}

impl PartialEq for Redactor {
    fn eq(&self, other: &Self) -> bool {
        self.known.secrets == other.known.secrets
    }
}

impl Eq for Redactor {}

impl Hash for Redactor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.known.secrets.hash(state);
    }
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
    fn the_marker_is_never_masked() {
        assert_eq!(redact(&["Remora"], "Remora: [hidden by Remora]"), "***: [hidden by Remora]");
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
