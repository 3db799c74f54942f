//! The gateway's age key, which decrypts encrypted values and from which other keys are derived.
#![expect(deprecated, reason = "X25519 keys are the only ones that every release of age can read")]

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fs};

use age::secrecy::ExposeSecret;
use age::x25519::{Identity, Recipient};
use anyhow::{Context, anyhow};
use aws_lc_rs::hmac;

use super::value::Secret;
use crate::store::StateFolder;

const KEY_FILE: &str = "age.key";
/// The last line of a key file that nobody asked for.
const AUTOMATIC_MARK: &str = "# Remora made this key when it first needed one.\n";

#[derive(Clone)]
pub struct MasterKey {
    /// Encrypts, decrypts, and is the source of derived keys.
    current: Identity,
    /// Further keys in the same file. They only decrypt, which allows for rotation.
    older: Vec<Identity>,
}

pub enum KeySource {
    /// `REMORA_AGE_KEY`.
    Variable,
    /// `is_automatic` if it is the state folder's, and Remora made it for its own needs.
    File { path: PathBuf, is_automatic: bool },
}

impl MasterKey {
    /// The key that the environment names, or else the state folder's, which is made if need be.
    pub fn open(state: &StateFolder) -> anyhow::Result<Self> {
        if let Some(key) = Self::find(state)? {
            return Ok(key);
        }
        let path = state.path(KEY_FILE);
        Self::generate()
            .save_unless_present(state)
            .with_context(|| format!("cannot write {}", path.display()))?;
        // Read back, because another process may have saved its key first.
        Self::find(state)?.with_context(|| format!("{} vanished", path.display()))
    }

    /// The key in `REMORA_AGE_KEY`, or else in the key file. `None` only if that file is the state
    /// folder's and does not exist: a missing `REMORA_AGE_KEY_FILE` is an error.
    pub fn find(state: &StateFolder) -> anyhow::Result<Option<Self>> {
        Self::find_with(state, |path| fs::read_to_string(path))
    }

    /// Like `find`, and `read` reads the key file.
    pub fn find_with(
        state: &StateFolder,
        read: impl FnOnce(&Path) -> std::io::Result<String>,
    ) -> anyhow::Result<Option<Self>> {
        if let Some(text) = non_empty_variable("REMORA_AGE_KEY") {
            let key = Self::parse(&text).context("REMORA_AGE_KEY is not usable")?;
            return Ok(Some(key));
        }
        let path = Self::file_path(state);
        let unusable = || format!("the age key in {} is not usable", path.display());
        match read(&path) {
            Ok(text) => Ok(Some(Self::parse(&text).with_context(unusable)?)),
            Err(error) if error.kind() == ErrorKind::NotFound && path == state.path(KEY_FILE) => {
                Ok(None)
            }
            Err(error) => Err(error).with_context(unusable),
        }
    }

    /// The path of the key file: `REMORA_AGE_KEY_FILE`, or else the one in the state folder.
    pub fn file_path(state: &StateFolder) -> PathBuf {
        match non_empty_variable("REMORA_AGE_KEY_FILE") {
            Some(path) => path.into(),
            None => state.path(KEY_FILE),
        }
    }

    /// Where [`MasterKey::find`] looks.
    pub fn source(state: &StateFolder) -> KeySource {
        if non_empty_variable("REMORA_AGE_KEY").is_some() {
            return KeySource::Variable;
        }
        let path = Self::file_path(state);
        let is_automatic = non_empty_variable("REMORA_AGE_KEY_FILE").is_none()
            && fs::read_to_string(&path).is_ok_and(|text| text.contains(AUTOMATIC_MARK));
        KeySource::File { path, is_automatic }
    }

    pub fn generate() -> Self {
        Self { current: Identity::generate(), older: Vec::new() }
    }

    /// Reads the format of `age-keygen`: comments, and one key a line. The first is current.
    fn parse(text: &str) -> anyhow::Result<Self> {
        const EXPECTED: &str = "expected `AGE-SECRET-KEY-1…`, as `remora secret keygen` prints";
        let mut keys = Vec::new();
        for line in text.lines().map(str::trim) {
            if !line.is_empty() && !line.starts_with('#') {
                keys.push(line.parse::<Identity>().ok().context(EXPECTED)?);
            }
        }
        let mut keys = keys.into_iter();
        let current = keys.next().context(EXPECTED)?;
        Ok(Self { current, older: keys.collect() })
    }

    /// Writes the state folder's key file, unless it exists. Many stdio instances may start at
    /// once, and all must end up with the same key: the first that is completely written.
    fn save_unless_present(&self, state: &StateFolder) -> std::io::Result<()> {
        let path = state.create_parent_of(KEY_FILE)?;
        let folder = path.parent().unwrap_or(&path);
        let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
        temporary.write_all(self.to_file_contents().expose().as_bytes())?;
        temporary.write_all(AUTOMATIC_MARK.as_bytes())?;
        temporary.as_file().sync_all()?;
        if let Err(failure) = temporary.persist_noclobber(&path)
            && failure.error.kind() != ErrorKind::AlreadyExists
        {
            return Err(failure.error);
        }
        fs::File::open(folder)?.sync_all()
    }

    /// The key in the format of `age-keygen`.
    pub fn to_file_contents(&self) -> Secret {
        let key = self.current.to_string();
        Secret::new(format!("# public key: {}\n{}\n", self.public_key(), key.expose_secret()))
    }

    /// The current key and the older ones, as text.
    pub(super) fn secrets(&self) -> impl Iterator<Item = Secret> {
        let keys = std::iter::once(&self.current).chain(&self.older);
        keys.map(|key| Secret::new(key.to_string().expose_secret()))
    }

    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.current.to_public())
    }

    /// Derives a separate key for each purpose. Replicas that share this key derive the same ones.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        derive(&self.current, purpose)
    }

    /// The same from the current key, and then from each older one.
    pub(super) fn derive_from_each(&self, purpose: &str) -> impl Iterator<Item = [u8; 32]> {
        std::iter::once(&self.current).chain(&self.older).map(move |key| derive(key, purpose))
    }

    pub fn encrypt(&self, plaintext: &[u8]) -> anyhow::Result<Vec<u8>> {
        PublicKey::encrypt(&[self.public_key()], plaintext)
    }

    /// Tries the current key and then the older ones.
    pub fn decrypt(&self, ciphertext: &[u8]) -> anyhow::Result<Vec<u8>> {
        for key in std::iter::once(&self.current).chain(&self.older) {
            match age::decrypt(key, ciphertext) {
                Ok(plaintext) => return Ok(plaintext),
                Err(age::DecryptError::NoMatchingKeys) => {}
                Err(_) => return Err(anyhow!("the ciphertext is damaged")),
            }
        }
        Err(anyhow!("it was encrypted for another key than {}", self.public_key()))
    }
}

fn derive(identity: &Identity, purpose: &str) -> [u8; 32] {
    let key = hmac::Key::new(hmac::HMAC_SHA256, identity.to_string().expose_secret().as_bytes());
    let tag = hmac::sign(&key, format!("remora/v1/{purpose}").as_bytes());
    std::array::from_fn(|index| tag.as_ref()[index])
}

fn non_empty_variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The half of a key that can only encrypt.
#[derive(Clone)]
pub struct PublicKey(Recipient);

impl PublicKey {
    /// Any one of the matching keys can decrypt the result.
    pub fn encrypt(keys: &[Self], plaintext: &[u8]) -> anyhow::Result<Vec<u8>> {
        let recipients = keys.iter().map(|Self(recipient)| recipient as &dyn age::Recipient);
        let encryptor = age::Encryptor::with_recipients(recipients)?;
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
