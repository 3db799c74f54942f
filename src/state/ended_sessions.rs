//! The legacy sessions that their clients have ended. Their signed tokens would still be good.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::handle::State;
use super::record::{Files, Record};
use super::records::{Change, Records};
use crate::secret::hash_key;

const LIFETIME: SignedDuration = SignedDuration::from_hours(7 * 24);
/// For each user. One more makes the oldest be forgotten.
const MAX_SESSIONS: usize = 1000;

/// Clones share them.
#[derive(Clone)]
pub struct EndedSessions {
    records: Records<OfUser>,
    /// By user, those that wait to be stored. One write takes them all.
    waiting: Arc<Mutex<HashMap<String, BTreeSet<u64>>>>,
    writing: Arc<tokio::sync::Mutex<()>>,
}

/// The field names are the stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
struct OfUser {
    /// Empty for callers with no name.
    user: String,
    /// By id, when each ended, in Unix seconds.
    sessions: BTreeMap<u64, i64>,
}

impl Record for OfUser {
    const KIND: &str = "ended-sessions";
    const FILES: Files = Files::Plain;

    fn id(&self) -> String {
        self.user.clone()
    }

    fn expires(&self) -> Option<Timestamp> {
        let last = Timestamp::from_second(*self.sessions.values().max()?).ok()?;
        last.checked_add(LIFETIME).ok()
    }

    fn file_name(user: &str) -> String {
        hash_key(user)[..32].into()
    }
}

impl EndedSessions {
    /// Blocks.
    pub fn load(state: &State) -> Self {
        Self { records: state.records(), waiting: Arc::default(), writing: Arc::default() }
    }

    pub fn contains(&self, user: Option<&str>, id: u64) -> bool {
        self.records.get(user.unwrap_or_default()).is_some_and(|it| it.sessions.contains_key(&id))
    }

    pub async fn add(&self, user: Option<&str>, id: u64) -> io::Result<()> {
        let name = user.unwrap_or_default();
        {
            let mut waiting = self.waiting.lock();
            let of_user = waiting.entry(name.into()).or_default();
            if of_user.len() < MAX_SESSIONS {
                of_user.insert(id);
            }
        }
        let _writing = self.writing.lock().await;
        if self.contains(user, id) {
            return Ok(());
        }
        let ids = self.waiting.lock().remove(name).unwrap_or_default();
        let now = Timestamp::now().as_second();
        let sessions = ids.into_iter().chain([id]).map(|id| (id, now)).collect();
        self.add_all(OfUser { user: name.into(), sessions }).await
    }

    /// `on_end` is told of each session that ends from now on, on any replica. It must not block.
    pub fn observe(&self, on_end: impl Fn(Option<&str>, u64) + Send + Sync + 'static) {
        self.records.observe(move |before, after| {
            let Some(OfUser { user, sessions }) = after else { return };
            for id in sessions.keys() {
                if before.is_none_or(|before| !before.sessions.contains_key(id)) {
                    on_end(Some(user.as_str()).filter(|user| !user.is_empty()), *id);
                }
            }
        });
    }

    pub async fn sweep(&self) -> io::Result<()> {
        self.records.sweep(&|_| false).await.map(drop)
    }

    pub(super) async fn carry_over(&self, own: &State) -> io::Result<()> {
        let own = own.records::<OfUser>();
        for of_user in own.matching(|_| true) {
            self.add_all(OfUser::clone(&of_user)).await?;
            own.remove(&of_user.user).await?;
        }
        Ok(())
    }

    async fn add_all(&self, new: OfUser) -> io::Result<()> {
        let user = new.user.clone();
        let added = self.records.update(&user, move |known| {
            let mut sessions = Vec::from_iter(known.iter().flat_map(|it| it.sessions.clone()));
            sessions.extend(new.sessions.clone());
            sessions.sort_by_key(|(_, ended)| *ended);
            let sessions = sessions.into_iter().rev().take(MAX_SESSIONS).collect();
            (Change::put(OfUser { user: new.user.clone(), sessions }), ())
        });
        added.await
    }
}
