//! What a user is recognized by: digests of their keys and of their password's hash.

use serde::{Deserialize, Serialize};

use crate::secret::hash_key;

/// One key or password hash. Nobody can sign in with what this holds.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    /// A digest of the text in the file, which may be a reference.
    written: String,
    /// A digest of the key's SHA-256 or of the password's hash. `None` if its secret is missing.
    value: Option<String>,
}

impl Credential {
    /// `sha256` is in hex.
    pub fn key(written: &str, sha256: Option<&str>) -> Self {
        Self::password(written, sha256.map(str::to_ascii_lowercase).as_deref())
    }

    pub fn password(written: &str, hash: Option<&str>) -> Self {
        Self { written: hash_key(&format!("written {written}")), value: hash.map(hash_key) }
    }

    pub(super) fn value(&self) -> Option<&str> {
        self.value.as_deref()
    }

    /// Whether both are the same reference, and one of them found nothing.
    pub(super) fn may_equal(&self, other: &Self) -> bool {
        self.written == other.written && (self.value.is_none() || other.value.is_none())
    }

    /// With the value that it had `earlier`, if its secret has gone missing.
    pub(super) fn or_earlier(&self, earlier: &[Self]) -> Self {
        if self.value.is_some() {
            return self.clone();
        }
        earlier.iter().find(|earlier| earlier.written == self.written).unwrap_or(self).clone()
    }
}
