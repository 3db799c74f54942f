//! What the settings do with a `${user:…}` secret, and so which values its user may give for it.

use crate::secret::HIDDEN;

/// Web servers refuse a longer header.
const MAX_GIVEN_SECRET_BYTES: usize = 8 << 10;
/// These end no field of a URL, a connection string, a cookie, JSON or a command line.
const SAFE_PUNCTUATION: &str = "-._~+=%";

/// Each takes fewer values than the one before, so the greatest holds for a secret with several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SecretUse {
    /// A whole token, password, header or variable.
    Whole,
    /// The first half of HTTP Basic's `username:password`.
    BasicUsername,
    /// Part of a longer text, whose other parts it must not change.
    Embedded,
    /// It may choose a host, a file, or whom a shared credential acts as. Only the files set it.
    Setting,
}

impl SecretUse {
    pub fn can_be_given(self) -> bool {
        self != Self::Setting
    }

    /// The error follows the secret's name in a sentence, and never quotes the value.
    pub fn check(self, value: &str) -> Result<(), String> {
        let is_safe = |c: char| c.is_ascii_alphanumeric() || SAFE_PUNCTUATION.contains(c);
        let fault = match self {
            Self::Setting => "is not a credential, so only an admin can set it".into(),
            _ if value.is_empty() => "is empty".into(),
            _ if value.len() > MAX_GIVEN_SECRET_BYTES => {
                format!("is longer than the limit of {} KiB", MAX_GIVEN_SECRET_BYTES >> 10)
            }
            _ if value.contains(char::is_control) => {
                "cannot hold a line break or a control character".into()
            }
            _ if value.contains(HIDDEN) => format!("holds `{HIDDEN}` in place of the secret"),
            Self::BasicUsername if value.contains(':') => "cannot hold a colon".into(),
            Self::Embedded if value.starts_with('-') || !value.chars().all(is_safe) => format!(
                "goes into a longer text, so it can only hold letters, digits and \
                 `{SAFE_PUNCTUATION}`, and cannot start with `-`; an admin can set any other value"
            ),
            _ => return Ok(()),
        };
        Err(fault)
    }
}
