//! Holds one sign-in, and keeps it in step with its file.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::sign_in::SignIn;
use super::vault_file::{Stamp, VaultFile};
use crate::store::StateFolder;
use crate::util::Backoff;

/// The backoff for saving a sign-in that could not be written.
const FIRST_SAVE_DELAY: Duration = Duration::from_millis(500);
const MAX_SAVE_DELAY: Duration = Duration::from_secs(5);

pub struct Vault {
    /// `None` if the sign-in is only kept in memory.
    file: Option<VaultFile>,
    cache: Mutex<Cache>,
    /// Whether a task is running [`Vault::keep_trying_to_save`].
    has_saving_task: AtomicBool,
    /// Notified when this process has a new sign-in.
    pub saved: Notify,
}

#[derive(Default)]
struct Cache {
    /// The file's stamp from before it was last read. `None` if that is not known.
    stamp: Option<Stamp>,
    /// The file as it was last read or written. `None` if there was none.
    file_bytes: Option<Vec<u8>>,
    sign_in: Option<Arc<SignIn>>,
    /// `sign_in` is newer than `file_bytes`, and is to replace them.
    is_unsaved: bool,
}

impl Vault {
    pub fn on_disk(state: &StateFolder, profile_id: &str) -> Self {
        Self { file: Some(VaultFile::new(state, profile_id)), ..Self::in_memory() }
    }

    pub fn in_memory() -> Self {
        Self {
            file: None,
            cache: Mutex::default(),
            has_saving_task: false.into(),
            saved: Notify::new(),
        }
    }

    /// The sign-in to use. Another process's change is seen at once, but the file is read only
    /// when its stamp has changed. While it cannot be read, the last sign-in stays in use.
    pub fn load(&self) -> Result<Option<Arc<SignIn>>> {
        let stamp = self.file.as_ref().and_then(|file| file.stamp().ok());
        {
            let cache = self.cache.lock();
            if stamp.is_some() && stamp == cache.stamp {
                return Ok(cache.sign_in.clone());
            }
        }
        match self.read() {
            Err(error) if error.root_cause().is::<io::Error>() => {
                self.cache.lock().sign_in.clone().map(Some).ok_or(error)
            }
            read => read,
        }
    }

    /// The sign-in to change. It always reads the file, and fails if it cannot, so that nothing
    /// is overwritten unseen.
    pub fn read(&self) -> Result<Option<Arc<SignIn>>> {
        let mut cache = self.cache.lock();
        if let Some(file) = &self.file {
            let stamp = file.stamp().ok();
            let file_bytes = file.read().with_context(|| file.cannot("read"))?;
            // Somebody has replaced or ended the sign-in, which also ends one that is unsaved.
            if file_bytes != cache.file_bytes {
                let sign_in = match &file_bytes {
                    Some(bytes) => file.decode(bytes).with_context(|| file.cannot("read"))?,
                    None => None,
                };
                *cache = Cache { stamp: None, file_bytes, sign_in, is_unsaved: false };
            }
            cache.stamp = stamp;
        }
        Ok(cache.sign_in.clone())
    }

    /// Keeps everybody else from changing the sign-in, until the result is dropped.
    pub async fn lock(&self) -> Result<Option<File>> {
        match &self.file {
            Some(file) => Ok(Some(file.lock().await?)),
            None => Ok(None),
        }
    }

    /// The caller must hold [`Self::lock`], and have called [`Self::read`] under it.
    ///
    /// If the write fails, this process uses `sign_in` anyway, and writes it when it can: the
    /// provider may have revoked the tokens that are in the file.
    pub async fn save(self: &Arc<Self>, sign_in: SignIn) -> Result<()> {
        let written = self.write(Arc::new(sign_in)).await;
        self.saved.notify_waiters();
        if written.is_err() && !self.has_saving_task.swap(true, Relaxed) {
            tokio::spawn(self.clone().keep_trying_to_save());
        }
        written
    }

    async fn write(&self, sign_in: Arc<SignIn>) -> Result<()> {
        let Some(file) = self.file.clone() else {
            self.cache.lock().sign_in = Some(sign_in);
            return Ok(());
        };
        let to_write = sign_in.clone();
        let write = move || file.write(&to_write).with_context(|| file.cannot("write"));
        let written = tokio::task::spawn_blocking(write).await?;
        let mut cache = self.cache.lock();
        cache.sign_in = Some(sign_in);
        // With no file, nothing would show that the sign-in has been removed in the meantime.
        cache.is_unsaved = written.is_err() && cache.file_bytes.is_some();
        cache.file_bytes = Some(written?);
        cache.stamp = None;
        Ok(())
    }

    /// Writes a sign-in that could not be written before, unless it was replaced or ended since.
    pub async fn save_if_unsaved(&self) -> Result<()> {
        // Before the lock, whose own file would be made again for a sign-in that was erased.
        self.load()?;
        if !self.is_unsaved() {
            return Ok(());
        }
        let _lock = self.lock().await?;
        if let Some(sign_in) = self.read()?
            && self.is_unsaved()
        {
            self.write(sign_in).await?;
            tracing::info!("a sign-in that could not be saved has been saved now");
        }
        Ok(())
    }

    pub fn is_unsaved(&self) -> bool {
        self.cache.lock().is_unsaved
    }

    /// It keeps the vault alive, so a sign-in is saved even if a reload has dropped its account.
    async fn keep_trying_to_save(self: Arc<Self>) {
        let mut backoff = Backoff::new(FIRST_SAVE_DELAY, MAX_SAVE_DELAY);
        loop {
            sleep(backoff.next_delay()).await;
            // The first failure has been logged.
            self.save_if_unsaved().await.ok();
            // Under the lock, so that a write that fails now finds this task or starts another.
            let cache = self.cache.lock();
            if !cache.is_unsaved {
                self.has_saving_task.store(false, Relaxed);
                return;
            }
        }
    }
}
