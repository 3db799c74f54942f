//! One sign-in as an encrypted file, which every copy of Remora on this state folder shares.

use std::fs::{File, TryLockError};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;

use super::provider::SignIn;
use crate::secret::MasterKey;
use crate::store::StateFolder;

/// The file's first line. The rest is age ciphertext.
const FORMAT: &str = "remora-oauth 1\n";
/// Longer than another copy can take over a refresh.
const LOCK_TIMEOUT: Duration = Duration::from_secs(45);
const LOCK_RETRY: Duration = Duration::from_millis(20);

pub struct Vault {
    /// With the file's name. A sign-in that needs no person is only kept in memory.
    place: Option<(StateFolder, String)>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// The file as it was last seen.
    bytes: Option<Vec<u8>>,
    sign_in: Option<Arc<SignIn>>,
}

impl Vault {
    pub fn new(state: Option<&StateFolder>, id: &str) -> Self {
        let place = state.map(|state| (state.clone(), format!("oauth/{id}")));
        Self { place, known: Mutex::default() }
    }

    /// Looks at the file every time, so another copy's work is seen at once, but decrypts it only
    /// when it has changed.
    pub fn load(&self) -> Result<Option<Arc<SignIn>>> {
        let mut known = self.known.lock();
        if let Some((state, name)) = &self.place {
            let unreadable = || format!("cannot read {}", state.path(name).display());
            let bytes = state.read(name).with_context(unreadable)?;
            if bytes != known.bytes {
                let opened = bytes.as_deref().map(|bytes| open(state, name, bytes)).transpose();
                *known = Known { sign_in: opened.with_context(unreadable)?.flatten(), bytes };
            }
        }
        Ok(known.sign_in.clone())
    }

    /// Needs the lock. What cannot be written is still used by this process, since the provider
    /// may have retired the tokens in the file.
    pub async fn save(&self, sign_in: SignIn) -> Result<()> {
        let sign_in = Arc::new(sign_in);
        let mut written = Ok(());
        if let Some((state, name)) = self.place.clone() {
            let (path, plain) = (state.path(&name), serde_json::to_vec(&*sign_in)?);
            let write = move || {
                let sealed = MasterKey::open(&state)?.encrypt(&plain)?;
                anyhow::Ok(state.write(&name, &[FORMAT.as_bytes(), &sealed].concat())?)
            };
            let outcome = tokio::task::spawn_blocking(write).await?;
            written = outcome.with_context(|| format!("cannot write {}", path.display()));
        }
        self.known.lock().sign_in = Some(sign_in);
        written
    }

    /// Keeps other copies from changing the sign-in until the result is dropped.
    pub async fn lock(&self) -> Result<Option<File>> {
        let Some((state, name)) = &self.place else { return Ok(None) };
        let name = format!("{name}.lock");
        let failed = || format!("cannot lock {}", state.path(&name).display());
        let file = state.prepare(&name).and_then(File::create).with_context(failed)?;
        let deadline = tokio::time::Instant::now() + LOCK_TIMEOUT;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(file)),
                Err(TryLockError::WouldBlock) if tokio::time::Instant::now() < deadline => {
                    tokio::time::sleep(LOCK_RETRY).await;
                }
                Err(error) => bail!("{}: {error}", failed()),
            }
        }
    }
}

/// A file that is damaged, or was sealed with another key, counts as none: a new sign-in mends it.
fn open(state: &StateFolder, name: &str, bytes: &[u8]) -> Result<Option<Arc<SignIn>>> {
    let sealed = bytes.strip_prefix(FORMAT.as_bytes());
    ensure!(
        sealed.is_some() || !bytes.starts_with(b"remora-oauth "),
        "a newer Remora wrote it, so it was left as it is; upgrade Remora or remove the file"
    );
    let plain = MasterKey::open(state)?.decrypt(sealed.unwrap_or_default());
    // The parser's own error could quote a token.
    let parse = |plain: Vec<u8>| serde_json::from_slice(&plain).ok().context("it is damaged");
    let warn = |error: &anyhow::Error| {
        tracing::warn!("the sign-in in {} cannot be used: {error}", state.path(name).display());
    };
    Ok(plain.and_then(parse).inspect_err(warn).ok())
}
