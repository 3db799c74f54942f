//! Sign-ins to servers, as replicas share them. The embedded form has them in files that several
//! processes lock, which `outbound` reads itself.

use std::io;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_util::sync::DropGuard;

use super::handle::State;
use super::record::{Owner, Record};
use super::records::{Change, Records};
use super::valkey::{Lease, Mirror, unavailable};
use crate::store::{AccountNumber, StateFolder, is_sign_in_to, sign_in_file, sign_in_ids};

/// The field names are the stored format.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignInRecord {
    id: String,
    /// `None` if everybody shares it.
    owner: Option<(String, AccountNumber)>,
    /// What its file would hold, in base64.
    file: String,
}

impl Record for SignInRecord {
    const KIND: &str = "sign-ins";

    fn id(&self) -> String {
        self.id.clone()
    }

    /// Only the provider knows when a refresh token ends.
    fn expires(&self) -> Option<Timestamp> {
        None
    }

    fn owner(&self) -> Option<Owner<'_>> {
        let (user, account) = self.owner.as_ref()?;
        Some(Owner { user, account: *account, since: Timestamp::MIN })
    }
}

impl SignInRecord {
    pub fn file(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(&self.file).unwrap_or_default()
    }
}

/// The place of one sign-in.
pub struct SharedSignIn {
    id: String,
    owner: Option<(String, AccountNumber)>,
    mirror: Arc<Mirror>,
    records: Records<SignInRecord>,
    lease: Lease,
}

impl SharedSignIn {
    /// `None` for the embedded form.
    pub fn new(state: &State, id: &str, owner: Option<(String, AccountNumber)>) -> Option<Self> {
        let mirror = state.mirror()?.clone();
        let lease = Lease::new(&mirror, id);
        Some(Self { id: id.into(), owner, mirror, records: state.records(), lease })
    }

    /// As it was last heard of, however long ago.
    pub fn get(&self) -> io::Result<Option<Arc<SignInRecord>>> {
        if self.mirror.heard_at().is_none() {
            return Err(unavailable(self.mirror.link.error().unwrap_or_default()));
        }
        self.records.check_version(&self.id)?;
        Ok(self.records.get(&self.id))
    }

    pub async fn catch_up(&self) -> io::Result<()> {
        self.mirror.catch_up().await
    }

    /// Keeps the whole fleet from renewing it, until the result is dropped.
    pub async fn lock(&self) -> io::Result<DropGuard> {
        let lock = self.lease.take().await?;
        self.catch_up().await?;
        Ok(lock)
    }

    /// Fails unless it is still as `seen`, since it may be removed without the lock.
    pub async fn replace(&self, seen: Option<Vec<u8>>, file: &[u8]) -> io::Result<()> {
        let (id, owner) = (self.id.clone(), self.owner.clone());
        let new = Arc::new(SignInRecord { id, owner, file: BASE64_STANDARD.encode(file) });
        let replaced = self.records.update(&self.id, move |latest| {
            if latest.map(|latest| latest.file()) == seen {
                (Change::Put(new.clone()), Ok(()))
            } else {
                (Change::Keep, Err(io::Error::other("it was changed or removed meanwhile")))
            }
        });
        let replaced = replaced.await;
        // The stored refresh token may be spent, so nobody else must use it.
        self.lease.set_unsaved_work(replaced.is_err());
        replaced?
    }
}

/// Removes the shared sign-in to `server` and every user's. Blocks.
pub fn remove_shared_sign_ins(state: &State, server: &str) -> io::Result<()> {
    let records = state.records::<SignInRecord>();
    state.wait_for(async {
        state.catch_up().await?;
        for record in records.matching(|record| is_sign_in_to(&record.id, server)) {
            records.remove(&record.id).await?;
        }
        Ok(())
    })
}

/// Moves a sign-in from its file to the fleet, unless that has its own.
pub(super) async fn carry_sign_in(
    state: &State,
    folder: &StateFolder,
    id: String,
    owner: Option<(String, AccountNumber)>,
) -> io::Result<()> {
    let name = sign_in_file(&id);
    if let Some(file) = folder.read(&name)? {
        let record = SignInRecord { id, owner, file: BASE64_STANDARD.encode(file) };
        state.records().put_if_absent(record).await?;
    }
    folder.discard(&name)
}

/// For a gateway on stdio. Users' own are left to a daemon, which knows the fleet's accounts. Blocks.
pub fn carry_common_sign_ins(
    state: &State,
    folder: &StateFolder,
    has_owner: impl Fn(&str) -> bool,
) -> io::Result<()> {
    for id in sign_in_ids(folder)?.into_iter().filter(|id| !has_owner(id)) {
        state.wait_for(carry_sign_in(state, folder, id, None))?;
    }
    Ok(())
}
