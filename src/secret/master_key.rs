//! The gateway's age key, which opens encrypted values and from which other keys are derived.
#![expect(deprecated, reason = "X25519 keys are the only ones that every release of age can read")]

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::str::FromStr;
use std::{env, fs};

use age::secrecy::ExposeSecret;
use age::x25519::{Identity, Recipient};
use anyhow::{Context, anyhow};
use aws_lc_rs::hmac;

use super::Secret;
use crate::store::StateFolder;

const FILE: &str = "age.key";

#[derive(Clone)]
pub struct MasterKey {
    current: Identity,
    /// Further keys in the same file. They only decrypt, which allows for rotation.
    older: Vec<Identity>,
}

impl MasterKey {
    /// The key that the environment names, or else the state folder's, which is made if need be.
    pub fn open(state: &StateFolder) -> anyhow::Result<Self> {
        if let Some(key) = Self::find(state)? {
            return Ok(key);
        }
        let path = state.path(FILE);
        Self::generate().save(state).with_context(|| format!("cannot write {}", path.display()))?;
        Self::find(state)?.with_context(|| format!("{} vanished", path.display()))
    }

    pub fn find(state: &StateFolder) -> anyhow::Result<Option<Self>> {
        if let Some(text) = variable("REMORA_AGE_KEY") {
            return Self::parse(&text).context("REMORA_AGE_KEY is not usable").map(Some);
        }
        let path = Self::file(state);
        let key = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && path == state.path(FILE) => {
                return Ok(None);
            }
            text => text.map_err(anyhow::Error::from).and_then(|text| Self::parse(&text)),
        };
        key.with_context(|| format!("the age key in {} is not usable", path.display())).map(Some)
    }

    pub fn file(state: &StateFolder) -> PathBuf {
        variable("REMORA_AGE_KEY_FILE").map_or_else(|| state.path(FILE), PathBuf::from)
    }

    pub fn generate() -> Self {
        Self { current: Identity::generate(), older: Vec::new() }
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        let lines =
            text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let mut keys = lines.map(|line| line.parse::<Identity>().ok());
        let wrong = "expected `AGE-SECRET-KEY-1…`, as `remora secret keygen` prints";
        let current = keys.next().flatten().context(wrong)?;
        Ok(Self { current, older: keys.collect::<Option<_>>().context(wrong)? })
    }

    /// Many copies may start at once. The first key to land whole is the one that all then use.
    fn save(&self, state: &StateFolder) -> std::io::Result<()> {
        let path = state.prepare(FILE)?;
        let folder = path.parent().unwrap_or(&path);
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(self.to_file().expose().as_bytes())?;
        draft.as_file().sync_all()?;
        match draft.persist_noclobber(&path) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
            _ => fs::File::open(folder)?.sync_all(),
        }
    }

    /// The key in the format of `age-keygen`.
    pub fn to_file(&self) -> Secret {
        let key = self.current.to_string();
        Secret::new(format!("# public key: {}\n{}\n", self.public(), key.expose_secret()))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.current.to_public())
    }

    /// A key of its own for each purpose, the same wherever this key is.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        let key =
            hmac::Key::new(hmac::HMAC_SHA256, self.current.to_string().expose_secret().as_bytes());
        let tag = hmac::sign(&key, format!("remora/v1/{purpose}").as_bytes());
        std::array::from_fn(|index| tag.as_ref()[index])
    }

    pub fn encrypt(&self, plaintext: &[u8]) -> anyhow::Result<Vec<u8>> {
        PublicKey::encrypt(&[self.public()], plaintext)
    }

    pub fn decrypt(&self, ciphertext: &[u8]) -> anyhow::Result<Vec<u8>> {
        for key in std::iter::once(&self.current).chain(&self.older) {
            match age::decrypt(key, ciphertext) {
                Err(age::DecryptError::NoMatchingKeys) => {}
                outcome => return outcome.map_err(|_| anyhow!("the ciphertext is damaged")),
            }
        }
        Err(anyhow!("it was encrypted for another key than {}", self.public()))
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The half of a key that can only encrypt.
#[derive(Clone)]
pub struct PublicKey(Recipient);

impl PublicKey {
    /// Any one of the matching keys can decrypt the result.
    pub fn encrypt(keys: &[Self], plaintext: &[u8]) -> anyhow::Result<Vec<u8>> {
        let encryptor = age::Encryptor::with_recipients(keys.iter().map(|key| &key.0 as _))?;
        let mut writer = encryptor.wrap_output(Vec::new())?;
        writer.write_all(plaintext)?;
        Ok(writer.finish()?)
    }
}

impl FromStr for PublicKey {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        text.parse()
            .map(Self)
            .map_err(|_| anyhow!("a recipient is a public key that starts with `age1`"))
    }
}

impl std::fmt::Display for PublicKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
