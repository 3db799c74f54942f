//! The encrypted file of one sign-in, which all Remora processes on a state folder share.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep};

use super::sign_in::SignIn;
use crate::secret::MasterKey;
use crate::store::{StateFolder, sign_in_file};

/// The file's first line, with the format's version. The rest is age ciphertext.
const HEADER: &[u8] = b"remora-oauth 1\n";
const HEADER_OF_ANY_VERSION: &[u8] = b"remora-oauth ";
/// Longer than another process can take over a renewal.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(45);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct VaultFile {
    state: StateFolder,
    /// Its path within the state folder.
    name: String,
}

/// Changes when the file does. Unlike a read, getting it needs no descriptor.
#[derive(PartialEq)]
pub enum FileStamp {
    Missing,
    Present { inode: u64, size: u64, modified: SystemTime },
}

impl VaultFile {
    pub fn new(state: &StateFolder, profile_id: &str) -> Self {
        Self { state: state.clone(), name: sign_in_file(profile_id) }
    }

    /// The start of an error message.
    pub fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} {}", self.state.path(&self.name).display())
    }

    pub fn stamp(&self) -> io::Result<FileStamp> {
        match self.state.path(&self.name).metadata() {
            Ok(file) => Ok(FileStamp::Present {
                inode: file.ino(),
                size: file.len(),
                modified: file.modified()?,
            }),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(FileStamp::Missing),
            Err(error) => Err(error),
        }
    }

    /// `None` if there is no file.
    pub fn read(&self) -> io::Result<Option<Vec<u8>>> {
        self.state.read(&self.name)
    }

    pub fn encode(&self, sign_in: &SignIn) -> Result<Vec<u8>> {
        let ciphertext = MasterKey::open(&self.state)?.encrypt(&serde_json::to_vec(sign_in)?)?;
        Ok([HEADER, &ciphertext].concat())
    }

    /// Returns once the disk has it.
    pub async fn write(&self, bytes: Vec<u8>) -> io::Result<()> {
        let Self { state, name } = self.clone();
        tokio::task::spawn_blocking(move || state.write(&name, &bytes)).await?
    }

    /// Keeps everybody else from changing the file, until the result is dropped.
    pub async fn lock(&self) -> Result<File> {
        let Self { state, name } = self;
        let name = format!("{name}.lock");
        let cannot_lock = || format!("cannot lock {}", state.path(&name).display());
        let lock_file =
            state.create_parent_of(&name).and_then(File::create).with_context(cannot_lock)?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match lock_file.try_lock() {
                Ok(()) => return Ok(lock_file),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    sleep(LOCK_POLL_INTERVAL).await;
                }
                Err(error) => bail!("{}: {error}", cannot_lock()),
            }
        }
    }

    /// A file that is damaged, or was encrypted with another key, counts as no sign-in, so a new
    /// one replaces it. A file in a newer format is an error, so nothing does.
    pub fn decode(&self, bytes: &[u8]) -> Result<Option<Arc<SignIn>>> {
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
