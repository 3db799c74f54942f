//! All grants: in memory for calls, and in the state folder for the next start.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::RwLock;

use super::grant::{Grant, GrantId, GrantRecord, GrantTerms};
use super::records::{RecordFolder, Records};
use super::rotation::{Rotation, TokenAge};
use crate::store::StateFolder;

/// For each user. One more ends the grant that has been unused for longest.
const MAX_GRANTS: usize = 100;

/// Clones share them.
#[derive(Clone)]
pub struct Grants {
    by_id: Arc<RwLock<HashMap<GrantId, Arc<Grant>>>>,
    records: Records,
    /// Tells open streams and running calls to look at their grants.
    on_end: Arc<dyn Fn() + Send + Sync>,
}

pub enum RefreshError {
    Ended,
    /// The token was replaced long ago.
    Reused,
    /// Nothing has changed, so the same token works once the disk does.
    NotStored(io::Error),
}

impl Grants {
    /// Blocks.
    pub fn load(state: &StateFolder, on_end: impl Fn() + Send + Sync + 'static) -> Self {
        let state = Some(state.clone());
        let (records, stored) =
            Records::open(RecordFolder { state, name: "grants", version: 1, is_encrypted: false });
        let grants = stored.records.into_iter().map(Grant::new);
        let by_id = grants.map(|grant| (grant.terms.id, Arc::new(grant))).collect();
        Self { by_id: Arc::new(RwLock::new(by_id)), records, on_end: Arc::new(on_end) }
    }

    pub fn get(&self, id: GrantId) -> Option<Arc<Grant>> {
        self.by_id.read().get(&id).filter(|grant| !grant.has_ended()).cloned()
    }

    /// Includes those that have ended, but whose files could not be removed.
    pub fn matching(&self, is_wanted: impl Fn(&Grant) -> bool) -> Vec<Arc<Grant>> {
        self.by_id.read().values().filter(|grant| is_wanted(grant)).cloned().collect()
    }

    pub async fn create(&self, terms: GrantTerms) -> io::Result<()> {
        self.change(move |grants, folder| {
            let of_account = grants.matching(|grant| {
                grant.terms.user == terms.user && grant.terms.account == terms.account
            });
            let id = terms.id;
            let last_used = terms.created;
            let record = GrantRecord { terms, rotation: Rotation::default(), last_used };
            folder.write(&id.to_string(), &record)?;
            grants.by_id.write().insert(id, Arc::new(Grant::new(record)));
            if of_account.len() >= MAX_GRANTS
                && let Some(unused) = of_account.iter().min_by_key(|grant| grant.last_used())
            {
                grants.mark_ended(unused);
                // The next sweep tries again.
                grants.remove(folder, unused.terms.id).ok();
            }
            Ok(())
        })
        .await?
    }

    /// Takes the number of a refresh token, and returns that of the one to hand out for it.
    pub async fn refresh(&self, grant: Arc<Grant>, number: u64) -> Result<u64, RefreshError> {
        self.change(move |_, folder| {
            if grant.has_ended() {
                return Err(RefreshError::Ended);
            }
            let now = Timestamp::now();
            let mut rotation = grant.rotation.lock().clone();
            match rotation.age_of(number, now) {
                TokenAge::Newest => rotation.advance(number, now),
                TokenAge::JustReplaced => return Ok(rotation.newest),
                TokenAge::Spent => return Err(RefreshError::Reused),
            }
            let record = GrantRecord { terms: grant.terms.clone(), rotation, last_used: now };
            folder.write(&grant.terms.id.to_string(), &record).map_err(RefreshError::NotStored)?;
            let newest = record.rotation.newest;
            *grant.rotation.lock() = record.rotation;
            grant.note_use(now);
            Ok(newest)
        })
        .await
        .map_err(RefreshError::NotStored)?
    }

    /// It holds at once, whatever the disk does. After an error, a restart may bring the grant back.
    pub async fn end(&self, id: GrantId) -> io::Result<()> {
        if let Some(grant) = self.get(id) {
            self.mark_ended(&grant);
        }
        self.change(move |grants, folder| {
            // It may have been in the making.
            if let Some(grant) = grants.get(id) {
                grants.mark_ended(&grant);
            }
            grants.remove(folder, id)
        })
        .await?
    }

    fn mark_ended(&self, grant: &Grant) {
        grant.mark_ended();
        (self.on_end)();
    }

    fn remove(&self, folder: &RecordFolder, id: GrantId) -> io::Result<()> {
        folder.remove(&id.to_string())?;
        self.by_id.write().remove(&id);
        Ok(())
    }

    async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Self, &RecordFolder) -> T + Send + 'static,
    ) -> io::Result<T> {
        let grants = self.clone();
        self.records.change(move |folder| change(&grants, folder)).await
    }
}
