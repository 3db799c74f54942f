//! Stores one sign-in in an encrypted file, which all Remora processes on a state folder share.

use std::fs::{File, TryLockError};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::sign_in::SignIn;
use crate::secret::MasterKey;
use crate::store::{StateFolder, sign_in_file};

/// The file's first line, with the format's version. The rest is age ciphertext.
const HEADER: &[u8] = b"remora-oauth 1\n";
const HEADER_OF_ANY_VERSION: &[u8] = b"remora-oauth ";
/// Longer than another process can take over a renewal.
const LOCK_TIMEOUT: Duration = Duration::from_secs(45);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Vault {
    /// `None` if the sign-in is only kept in memory.
    file: Option<VaultFile>,
    cache: Mutex<Cache>,
}

#[derive(Clone)]
struct VaultFile {
    state: StateFolder,
    /// Its path within the state folder.
    name: String,
}

#[derive(Default)]
struct Cache {
    /// The file as it was last read. `None` if there was none.
    file_bytes: Option<Vec<u8>>,
    sign_in: Option<Arc<SignIn>>,
}

impl Vault {
    pub fn on_disk(state: &StateFolder, profile_id: &str) -> Self {
        let file = VaultFile { state: state.clone(), name: sign_in_file(profile_id) };
        Self { file: Some(file), cache: Mutex::default() }
    }

    pub fn in_memory() -> Self {
        Self { file: None, cache: Mutex::default() }
    }

    /// Reads the file every time, so that another process's change is seen at once, but decrypts
    /// it only when it has changed.
    pub fn load(&self) -> Result<Option<Arc<SignIn>>> {
        let mut cache = self.cache.lock();
        if let Some(file) = &self.file {
            let file_bytes = file.state.read(&file.name).with_context(|| file.cannot("read"))?;
            if file_bytes != cache.file_bytes {
                let sign_in = match &file_bytes {
                    Some(bytes) => file.decode(bytes).with_context(|| file.cannot("read"))?,
                    None => None,
                };
                *cache = Cache { file_bytes, sign_in };
            }
        }
        Ok(cache.sign_in.clone())
    }

    /// The caller must hold [`Self::lock`].
    ///
    /// If the write fails, this process uses `sign_in` anyway: the provider may have revoked the
    /// tokens that are in the file.
    pub async fn save(&self, sign_in: SignIn) -> Result<()> {
        let written = match self.file.clone() {
            Some(file) => {
                let json = serde_json::to_vec(&sign_in)?;
                let write = move || file.write(&json).with_context(|| file.cannot("write"));
                tokio::task::spawn_blocking(write).await?
            }
            None => Ok(()),
        };
        self.cache.lock().sign_in = Some(Arc::new(sign_in));
        written
    }

    /// Keeps other processes from changing the sign-in, until the result is dropped.
    pub async fn lock(&self) -> Result<Option<File>> {
        let Some(VaultFile { state, name }) = &self.file else { return Ok(None) };
        let name = format!("{name}.lock");
        let cannot_lock = || format!("cannot lock {}", state.path(&name).display());
        let lock_file =
            state.create_parent_of(&name).and_then(File::create).with_context(cannot_lock)?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match lock_file.try_lock() {
                Ok(()) => return Ok(Some(lock_file)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    sleep(LOCK_POLL_INTERVAL).await;
                }
                Err(error) => bail!("{}: {error}", cannot_lock()),
            }
        }
    }
}

impl VaultFile {
    /// The start of an error message.
    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} {}", self.state.path(&self.name).display())
    }

    fn write(&self, json: &[u8]) -> Result<()> {
        let ciphertext = MasterKey::open(&self.state)?.encrypt(json)?;
        Ok(self.state.write(&self.name, &[HEADER, &ciphertext].concat())?)
    }

    /// A file that is damaged, or was encrypted with another key, counts as no sign-in, so a new
    /// one replaces it. A file in a newer format is an error, so nothing does.
    fn decode(&self, bytes: &[u8]) -> Result<Option<Arc<SignIn>>> {
        let ciphertext = match bytes.strip_prefix(HEADER) {
            Some(ciphertext) => ciphertext,
            None if bytes.starts_with(HEADER_OF_ANY_VERSION) => bail!(
                "a newer Remora wrote it, so it was left as it is; upgrade Remora or remove the \
                 file"
            ),
            // Decrypting this fails, as for any other damage.
            None => &[],
        };
        match decrypt_sign_in(&MasterKey::open(&self.state)?, ciphertext) {
            Ok(sign_in) => Ok(Some(Arc::new(sign_in))),
            Err(error) => {
                let path = self.state.path(&self.name);
                tracing::warn!("the sign-in in {} cannot be used: {error}", path.display());
                Ok(None)
            }
        }
    }
}

fn decrypt_sign_in(key: &MasterKey, ciphertext: &[u8]) -> Result<SignIn> {
    let json = key.decrypt(ciphertext)?;
    // The parser's own error could quote a token.
    serde_json::from_slice(&json).ok().context("it is damaged")
}
