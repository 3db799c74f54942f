//! Makes API keys, and the hashes of keys and passwords that go in the config files.

use anyhow::{anyhow, ensure};
use aws_lc_rs::digest::{SHA256, digest};

use super::value::Secret;
use crate::util::{hex, random_bytes};

/// Lets people and secret scanners tell what a leaked key is for.
const KEY_PREFIX: &str = "remora_";

/// In characters. Guesses at a password are throttled, and slowed by bcrypt.
pub const MIN_PASSWORD_LENGTH: usize = 8;
/// In characters. A right key is never throttled, so only its length stands against guessing.
const MIN_KEY_LENGTH: usize = 20;

/// A random API key.
pub fn new_key() -> Secret {
    Secret::new(format!("{KEY_PREFIX}{}", hex(&random_bytes::<32>())))
}

/// The value of a key's `sha256` field in the config. Whitespace around the key is ignored.
pub fn hash_key(key: &str) -> String {
    hex(digest(&SHA256, key.trim().as_bytes()).as_ref())
}

/// Refuses a key of somebody's own making that is too short to be registered.
pub fn check_new_key(key: &str) -> anyhow::Result<()> {
    ensure!(
        key.trim().chars().count() >= MIN_KEY_LENGTH,
        "the key is too short: it needs at least {MIN_KEY_LENGTH} characters; leave `key` out to \
         have one made"
    );
    Ok(())
}

/// A bcrypt hash of a new password. It blocks for about a quarter of a second, by design.
pub fn hash_password(password: &str) -> anyhow::Result<String> {
    ensure!(!password.is_empty(), "the password is empty");
    ensure!(
        password.chars().count() >= MIN_PASSWORD_LENGTH,
        "the password is too short: it needs at least {MIN_PASSWORD_LENGTH} characters"
    );
    bcrypt::non_truncating_hash(password, bcrypt::DEFAULT_COST).map_err(|error| match error {
        bcrypt::BcryptError::Truncation(_) => {
            anyhow!("bcrypt takes at most 71 bytes; choose a shorter password")
        }
        other => other.into(),
    })
}
