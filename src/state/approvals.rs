//! All approvals. They are stored encrypted, since they hold arguments.

use std::io;
use std::sync::Arc;

use jiff::Timestamp;

use super::approval::Approval;
use super::handle::State;
use super::records::{Change, IsErased, Records};

/// For each user.
pub const MAX_PENDING_APPROVALS: usize = 50;

/// Clones share them.
#[derive(Clone)]
pub struct Approvals(Records<Approval>);

pub enum JoinError {
    TooMany,
    NotStored(io::Error),
}

impl Approvals {
    /// Blocks.
    pub fn load(state: &State) -> Self {
        Self(state.records())
    }

    /// Also one that is spent, for a while.
    pub fn get(&self, id: &str) -> Option<Arc<Approval>> {
        self.0.get(id)
    }

    pub fn get_unexpired(&self, id: &str) -> Option<Arc<Approval>> {
        self.get(id).filter(|approval| Timestamp::now() < approval.expires)
    }

    /// The open ones, the oldest first.
    pub fn open(&self, is_wanted: impl Fn(&Approval) -> bool) -> Vec<Arc<Approval>> {
        let now = Timestamp::now();
        let mut found = self.0.matching(|it| it.is_open(now) && is_wanted(it));
        found.sort_by_key(|approval| approval.created);
        found
    }

    pub fn find(&self, digest: &str) -> Option<Arc<Approval>> {
        self.open(|approval| approval.digest == digest).pop()
    }

    /// Returns once `seen` is no longer the latest state of its approval.
    pub async fn until_changed(&self, seen: &Arc<Approval>) {
        let has_changed = |_: &()| self.get(&seen.id).is_none_or(|now| !Arc::ptr_eq(&now, seen));
        self.0.subscribe().wait_for(has_changed).await.ok();
    }

    /// The open approval for the same call, or else `new`, which is added.
    pub async fn join(&self, new: Approval) -> Result<Arc<Approval>, JoinError> {
        // Looked at first, so that a flood of calls does not queue for the store.
        if let Some(joined) = self.find_room_for(&new)? {
            return Ok(joined);
        }
        let (all, id, new) = (self.clone(), new.id.clone(), Arc::new(new));
        let joined = self.0.update_among_all(&id, move |_| match all.find_room_for(&new) {
            Ok(None) => (Change::Put(new.clone()), Ok(new.clone())),
            Ok(Some(joined)) => (Change::Keep, Ok(joined)),
            Err(error) => (Change::Keep, Err(error)),
        });
        joined.await.map_err(JoinError::NotStored)?
    }

    /// Replaces `seen` with `new`. `None` if it has changed or expired meanwhile, so that of all who
    /// have seen one state, only one can act on it.
    pub async fn replace(
        &self,
        seen: Arc<Approval>,
        mut new: Approval,
    ) -> io::Result<Option<Arc<Approval>>> {
        if !seen.is_open(Timestamp::now()) {
            return Ok(None);
        }
        if new.is_spent {
            new.call.arguments = "{}".into();
            new.charge = None;
        }
        let new = Arc::new(new);
        let is_replaced = self.0.replace(&new.id, Some(seen), Some(new.clone())).await?;
        Ok(is_replaced.then_some(new))
    }

    /// Returns how many have expired that nobody had acted on.
    pub async fn sweep(&self, is_erased: IsErased<'_>) -> io::Result<usize> {
        let removed = self.0.sweep(is_erased).await?;
        let now = Timestamp::now();
        let is_missed =
            |it: &Approval| it.expires <= now && !it.is_spent && it.deciders().is_empty();
        Ok(removed.iter().filter(|approval| is_missed(approval)).count())
    }

    /// The approval to join. `None` if there is none, and room for `new`.
    fn find_room_for(&self, new: &Approval) -> Result<Option<Arc<Approval>>, JoinError> {
        let of_user = self.open(|approval| approval.call.user == new.call.user);
        let same = of_user.iter().find(|approval| approval.digest == new.digest);
        if same.is_none() && of_user.len() >= MAX_PENDING_APPROVALS && new.approved_by.is_empty() {
            return Err(JoinError::TooMany);
        }
        Ok(same.cloned())
    }
}
