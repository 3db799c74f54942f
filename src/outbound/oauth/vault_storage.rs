//! Where one sign-in's encrypted bytes are kept: in a file, or in the state that replicas share.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::time::timeout;

use super::sign_in::SignIn;
use super::vault_file::{FileStamp, LOCK_TIMEOUT, VaultFile};
use crate::state::{SharedSignIn, SignInRecord, State};
use crate::store::{AccountNumber, StateFolder};

pub struct Storage {
    /// It also knows the format, which is the same in either place.
    pub file: VaultFile,
    /// If it is set, the file is not used.
    shared: Option<SharedSignIn>,
}

/// Changes when the bytes do, and is cheaper to get.
#[derive(PartialEq)]
pub enum Stamp {
    File(FileStamp),
    Shared(Option<Arc<SignInRecord>>),
}

/// Held until it is dropped.
pub type Lock = Box<dyn Send + Sync>;

impl Storage {
    pub fn new(
        folder: &StateFolder,
        state: &State,
        id: &str,
        owner: Option<(String, AccountNumber)>,
    ) -> Self {
        Self { file: VaultFile::new(folder, id), shared: SharedSignIn::new(state, id, owner) }
    }

    /// The start of an error message.
    pub fn cannot(&self, verb: &str) -> String {
        match &self.shared {
            Some(_) => format!("cannot {verb} the sign-in"),
            None => self.file.cannot(verb),
        }
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        match &self.shared {
            Some(shared) => shared.get().map(Stamp::Shared),
            None => self.file.stamp().map(Stamp::File),
        }
    }

    /// `None` if there is no sign-in.
    pub fn read(&self) -> io::Result<Option<Vec<u8>>> {
        match &self.shared {
            Some(shared) => Ok(shared.get()?.map(|record| record.file())),
            None => self.file.read(),
        }
    }

    /// Returns once a read would find what another replica has only just written.
    pub async fn catch_up(&self) -> io::Result<()> {
        match &self.shared {
            Some(shared) => shared.catch_up().await,
            None => Ok(()),
        }
    }

    /// Replaces the bytes that were `seen`, and returns the new ones.
    pub async fn write(&self, seen: Option<Vec<u8>>, sign_in: &SignIn) -> Result<Vec<u8>> {
        let bytes = self.file.encode(sign_in)?;
        match &self.shared {
            Some(shared) => shared.replace(seen, &bytes).await?,
            None => self.file.write(bytes.clone()).await?,
        }
        Ok(bytes)
    }

    /// Keeps everybody else from changing the sign-in.
    pub async fn lock(&self) -> Result<Lock> {
        let Some(shared) = &self.shared else { return Ok(Box::new(self.file.lock().await?)) };
        let locked = timeout(LOCK_TIMEOUT, shared.lock()).await.ok();
        Ok(Box::new(locked.context("another replica is still renewing the sign-in")??))
    }
}
