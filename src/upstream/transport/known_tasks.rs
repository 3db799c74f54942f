//! What a channel knows of its server's tasks: whose they are, and who waits for news of them.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use crate::protocol::Object;

const MAX_CREATIONS: usize = 4096;
/// On HTTP each takes a connection. Further tasks wait for a turn, and are only polled meanwhile.
const MAX_HTTP_LISTENS: usize = 16;

pub struct KnownTasks {
    /// The newest last.
    creations: Mutex<VecDeque<Creation>>,
    /// By the server's id for the task.
    watchers: Mutex<HashMap<Box<str>, watch::Sender<()>>>,
    pub http_listens: Semaphore,
}

impl Default for KnownTasks {
    fn default() -> Self {
        let http_listens = Semaphore::new(MAX_HTTP_LISTENS);
        Self { creations: Mutex::default(), watchers: Mutex::default(), http_listens }
    }
}

/// Each field is a hash.
struct Creation {
    id: u64,
    created_at: u64,
    creator: Creator,
}

/// Who has called what, as a hash.
#[derive(Clone, Copy, PartialEq)]
pub struct Creator(u64);

impl Creator {
    pub fn new(user_and_tool: impl Hash) -> Self {
        Self(hash(user_and_tool))
    }
}

impl KnownTasks {
    pub fn note_creation(&self, task: &Object, creator: Creator) {
        let id = hash(task.text("taskId").unwrap_or_default());
        let mut creations = self.creations.lock();
        if creations.len() == MAX_CREATIONS {
            creations.pop_front();
        }
        creations.push_back(Creation { id, created_at: hash(task.get("createdAt")), creator });
    }

    /// Whether the server has since given this id to a task that is not `creator`'s. One that
    /// counts its tasks does so after a restart, and an old id must not lead to the new task.
    pub fn is_another_callers(&self, id: &str, creator: Creator) -> bool {
        let (id, creations) = (hash(id), self.creations.lock());
        let mut with_id = creations.iter().filter(|creation| creation.id == id);
        let Some(newest) = with_id.clone().next_back() else { return false };
        // A server may answer several equal calls with one task.
        !with_id.any(|other| other.creator == creator && other.created_at == newest.created_at)
    }

    /// Changes whenever the server announces a change of this task.
    pub fn watch(&self, id: &str) -> watch::Receiver<()> {
        let mut watchers = self.watchers.lock();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|_, sender| !sender.is_closed());
        }
        watchers.entry(id.into()).or_default().subscribe()
    }

    pub(super) fn announce_change(&self, id: &str) {
        if let Some(sender) = self.watchers.lock().get(id) {
            sender.send_replace(());
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
