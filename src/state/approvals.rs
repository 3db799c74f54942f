//! All approvals: in memory, and encrypted in the state folder, since they hold arguments.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::watch;

use super::approval::Approval;
use super::records::{RecordFolder, Records};
use crate::store::StateFolder;

/// For each user.
pub const MAX_PENDING_APPROVALS: usize = 50;

/// Clones share them. Each is immutable, and a change replaces it.
#[derive(Clone)]
pub struct Approvals {
    by_id: watch::Sender<HashMap<String, Arc<Approval>>>,
    records: Records,
}

pub enum JoinError {
    TooMany,
    NotStored(io::Error),
}

impl Approvals {
    /// Blocks. With no `state`, they end with the process.
    pub fn load(state: Option<StateFolder>) -> Self {
        let folder = RecordFolder { state, name: "approvals", version: 1, is_encrypted: true };
        let (records, stored) = Records::open::<Approval>(folder);
        let by_id = stored.records.into_iter().map(|it| (it.id.clone(), Arc::new(it))).collect();
        Self { by_id: watch::Sender::new(by_id), records }
    }

    /// Also one that is spent, for a while.
    pub fn get(&self, id: &str) -> Option<Arc<Approval>> {
        self.by_id.borrow().get(id).cloned()
    }

    pub fn get_unexpired(&self, id: &str) -> Option<Arc<Approval>> {
        self.get(id).filter(|approval| Timestamp::now() < approval.expires)
    }

    /// The open ones, the oldest first.
    pub fn open(&self, is_wanted: impl Fn(&Approval) -> bool) -> Vec<Arc<Approval>> {
        let now = Timestamp::now();
        let by_id = self.by_id.borrow();
        let mut found: Vec<_> =
            by_id.values().filter(|it| it.is_open(now) && is_wanted(it)).cloned().collect();
        found.sort_by_key(|approval| approval.created);
        found
    }

    pub fn find(&self, digest: &str) -> Option<Arc<Approval>> {
        self.open(|approval| approval.digest == digest).pop()
    }

    /// Returns once `seen` is no longer the latest state of its approval.
    pub async fn until_changed(&self, seen: &Arc<Approval>) {
        let mut all = self.by_id.subscribe();
        all.wait_for(|all| all.get(&seen.id).is_none_or(|now| !Arc::ptr_eq(now, seen))).await.ok();
    }

    /// The open approval for the same call, or else `new`, which is added.
    pub async fn join(&self, new: Approval) -> Result<Arc<Approval>, JoinError> {
        // Looked at first, so that a flood of calls does not queue for the disk.
        if let Some(joined) = self.find_room_for(&new)? {
            return Ok(joined);
        }
        let all = self.clone();
        let joined = self.records.change(move |folder| match all.find_room_for(&new)? {
            Some(joined) => Ok(joined),
            None => all.put(folder, new).map_err(JoinError::NotStored),
        });
        joined.await.map_err(JoinError::NotStored)?
    }

    /// Replaces `seen` with `new`. `None` if it has changed or expired meanwhile, so that of all who
    /// have seen one state, only one can act on it.
    pub async fn replace(
        &self,
        seen: Arc<Approval>,
        new: Approval,
    ) -> io::Result<Option<Arc<Approval>>> {
        let all = self.clone();
        let replaced = self.records.change(move |folder| {
            let is_latest = all.get(&seen.id).is_some_and(|latest| Arc::ptr_eq(&latest, &seen));
            if !is_latest || !seen.is_open(Timestamp::now()) {
                return Ok(None);
            }
            all.put(folder, new).map(Some)
        });
        replaced.await?
    }

    /// Returns those that nobody had acted on.
    pub async fn remove_expired(&self) -> io::Result<Vec<Arc<Approval>>> {
        let mut expired = self.remove(|approval| approval.expires <= Timestamp::now()).await?;
        expired.retain(|approval| !approval.is_spent && approval.deciders().is_empty());
        Ok(expired)
    }

    /// Returns those that it has removed.
    pub async fn remove(
        &self,
        is_dead: impl Fn(&Approval) -> bool,
    ) -> io::Result<Vec<Arc<Approval>>> {
        let dead: Vec<_> = self.by_id.borrow().values().filter(|it| is_dead(it)).cloned().collect();
        if dead.is_empty() {
            return Ok(dead);
        }
        let all = self.clone();
        let removed = self.records.change(move |folder| {
            for approval in &dead {
                folder.remove(&approval.id)?;
                all.by_id.send_modify(|all| drop(all.remove(&approval.id)));
            }
            Ok(dead)
        });
        removed.await?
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

    /// The file comes first, so that nothing acts on what a crash would undo.
    fn put(&self, folder: &RecordFolder, mut approval: Approval) -> io::Result<Arc<Approval>> {
        if approval.is_spent {
            folder.remove(&approval.id)?;
            approval.call.arguments = "{}".into();
            approval.charge = None;
        } else {
            folder.write(&approval.id, &approval)?;
        }
        let approval = Arc::new(approval);
        self.by_id.send_modify(|all| drop(all.insert(approval.id.clone(), approval.clone())));
        Ok(approval)
    }
}
