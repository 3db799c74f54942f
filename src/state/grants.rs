//! All grants. A call finds its own in memory.

use std::io;
use std::sync::Arc;

use jiff::Timestamp;

use super::grant::{Grant, GrantId, GrantRecord, GrantTerms, StoredGrant};
use super::handle::State;
use super::records::{Change, IsErased, Records};
use super::rotation::{Rotation, TokenAge};

/// For each user. One more ends the grant that has been unused for longest.
const MAX_GRANTS: usize = 100;

/// Clones share them.
#[derive(Clone)]
pub struct Grants {
    pub state: State,
    records: Records<GrantRecord>,
    mark_ended: Arc<dyn Fn(&Grant) + Send + Sync>,
}

pub enum RefreshError {
    Ended,
    /// The token was replaced long ago.
    Reused,
    /// The same token works once the store does.
    NotStored(io::Error),
}

impl Grants {
    /// Blocks. `on_end` tells open streams and running calls to look at their grants.
    pub fn load(state: &State, on_end: impl Fn() + Send + Sync + 'static) -> Self {
        let mark_ended = Arc::new(move |grant: &Grant| {
            if grant.mark_ended() {
                on_end();
            }
        });
        let records = state.records::<GrantRecord>();
        let observer = mark_ended.clone();
        records.observe(move |before, after| {
            if let (Some(removed), None) = (before, after) {
                observer(&removed.grant);
            }
        });
        Self { state: state.clone(), records, mark_ended }
    }

    pub fn get(&self, id: GrantId) -> Option<Arc<Grant>> {
        let record = self.records.get(&id.to_string())?;
        (!record.grant.has_ended()).then(|| record.grant.clone())
    }

    /// The same, but also one that another replica has only just made or ended.
    pub async fn get_latest(&self, id: GrantId) -> io::Result<Option<Arc<Grant>>> {
        self.state.catch_up().await?;
        self.records.check_version(&id.to_string())?;
        Ok(self.get(id))
    }

    /// Includes those that have ended, but could not be removed from the store.
    pub fn matching(&self, is_wanted: impl Fn(&Grant) -> bool) -> Vec<Arc<Grant>> {
        let records = self.records.matching(|record| is_wanted(&record.grant));
        records.iter().map(|record| record.grant.clone()).collect()
    }

    pub async fn create(&self, terms: GrantTerms) -> io::Result<()> {
        let (id, user, account) = (terms.id, terms.user.clone(), terms.account);
        let last_used = terms.created;
        self.records
            .put(StoredGrant { terms, rotation: Rotation::default(), last_used }.into())
            .await?;
        let mut others = self.matching(|Grant { terms, .. }| {
            terms.user == user && terms.account == account && terms.id != id
        });
        others.sort_by_key(|grant| grant.last_used());
        for unused in others.iter().rev().skip(MAX_GRANTS - 1) {
            // The next sweep tries again.
            self.end(unused.terms.id).await.ok();
        }
        Ok(())
    }

    /// Takes the number of a refresh token, and returns that of the one to hand out for it.
    pub async fn refresh(&self, id: GrantId, number: u64) -> Result<u64, RefreshError> {
        let id = id.to_string();
        let refreshed = self.records.update(&id, move |record| {
            let Some(record) = record.filter(|record| !record.grant.has_ended()) else {
                return (Change::Keep, Err(RefreshError::Ended));
            };
            let now = Timestamp::now();
            let GrantRecord { grant, mut rotation } = GrantRecord::clone(&record);
            match rotation.age_of(number, now) {
                TokenAge::Newest => rotation.advance(number, now),
                TokenAge::JustReplaced => return (Change::Keep, Ok(rotation.newest)),
                TokenAge::Spent => return (Change::Keep, Err(RefreshError::Reused)),
            }
            grant.note_use(now);
            let newest = rotation.newest;
            (Change::put(GrantRecord { grant, rotation }), Ok(newest))
        });
        refreshed.await.map_err(RefreshError::NotStored)?
    }

    /// It holds in this process at once, whatever the store does. After an error, it holds elsewhere
    /// and through a restart only once a sweep has succeeded.
    pub async fn end(&self, id: GrantId) -> io::Result<()> {
        if let Some(grant) = self.get(id) {
            (self.mark_ended)(&grant);
        }
        self.records.remove(&id.to_string()).await
    }

    /// Removes the grants that can never hold again.
    pub async fn sweep(&self, is_erased: IsErased<'_>) -> io::Result<()> {
        self.records.remove_matching(|record| record.grant.has_ended()).await?;
        self.records.sweep(is_erased).await.map(drop)
    }
}
