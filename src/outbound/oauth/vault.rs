//! Holds one sign-in, and keeps it in step with its file, which for replicas is in Valkey.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::sign_in::SignIn;
use super::vault_storage::{Lock, Stamp, Storage};
use crate::util::Backoff;

/// The backoff for saving a sign-in that could not be written.
const FIRST_SAVE_DELAY: Duration = Duration::from_millis(500);
const MAX_SAVE_DELAY: Duration = Duration::from_secs(5);

pub struct Vault {
    /// `None` if the sign-in is only kept in memory.
    storage: Option<Storage>,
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
    pub fn in_storage(storage: Storage) -> Self {
        Self { storage: Some(storage), ..Self::in_memory() }
    }

    pub fn in_memory() -> Self {
        Self {
            storage: None,
            cache: Mutex::default(),
            has_saving_task: false.into(),
            saved: Notify::new(),
        }
    }

    /// The sign-in to use. Another process's change is seen at once, but the file is read only
    /// when its stamp has changed. While it cannot be read, the last sign-in stays in use.
    pub fn load(&self) -> Result<Option<Arc<SignIn>>> {
        let stamp = self.storage.as_ref().and_then(|storage| storage.stamp().ok());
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
        if let Some(storage) = &self.storage {
            let stamp = storage.stamp().ok();
            let file_bytes = storage.read().with_context(|| storage.cannot("read"))?;
            // Somebody has replaced or ended the sign-in, which also ends one that is unsaved.
            if file_bytes != cache.file_bytes {
                let sign_in = match &file_bytes {
                    Some(bytes) => {
                        storage.file.decode(bytes).with_context(|| storage.cannot("read"))?
                    }
                    None => None,
                };
                *cache = Cache { stamp: None, file_bytes, sign_in, is_unsaved: false };
            }
            cache.stamp = stamp;
        }
        Ok(cache.sign_in.clone())
    }

    /// Returns once [`Self::load`] would find what another replica has only just saved.
    pub async fn catch_up(&self) -> Result<()> {
        match &self.storage {
            Some(storage) => Ok(storage.catch_up().await?),
            None => Ok(()),
        }
    }

    /// Keeps everybody else from changing the sign-in, until the result is dropped.
    pub async fn lock(&self) -> Result<Option<Lock>> {
        match &self.storage {
            Some(storage) => Ok(Some(storage.lock().await?)),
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
        let Some(storage) = &self.storage else {
            self.cache.lock().sign_in = Some(sign_in);
            return Ok(());
        };
        let seen = self.cache.lock().file_bytes.clone();
        let written = storage.write(seen, &sign_in).await.with_context(|| storage.cannot("write"));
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
