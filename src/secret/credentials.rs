//! Makes API keys, and the hashes of keys and passwords that go in the config files.

use anyhow::{anyhow, ensure};
use aws_lc_rs::digest::{SHA256, digest};

use super::value::Secret;
use crate::util::{hex, random_bytes};

/// Lets people and secret scanners tell what a leaked key is for.
const KEY_PREFIX: &str = "remora_";

/// A random API key.
pub fn new_key() -> Secret {
    Secret::new(format!("{KEY_PREFIX}{}", hex(&random_bytes::<32>())))
}

/// The value of a key's `sha256` field in the config. Whitespace around the key is ignored.
pub fn hash_key(key: &str) -> String {
    hex(digest(&SHA256, key.trim().as_bytes()).as_ref())
}

/// A bcrypt hash. It blocks for about a quarter of a second, by design.
pub fn hash_password(password: &str) -> anyhow::Result<String> {
    ensure!(!password.is_empty(), "the password is empty");
    bcrypt::non_truncating_hash(password, bcrypt::DEFAULT_COST).map_err(|error| match error {
        bcrypt::BcryptError::Truncation(_) => {
            anyhow!("bcrypt takes at most 71 bytes; choose a shorter password")
        }
        other => other.into(),
    })
}
