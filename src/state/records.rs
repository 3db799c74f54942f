//! All records of one kind, in either form: read from memory, and changed one at a time.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use parking_lot::RwLock;
use tokio::sync::{Mutex, watch};

use super::folder;
use super::record::{Files, NewerVersion, Owner, Record, decode, encode};
use super::valkey::{Mirror, Scope, Turn, Write, unavailable};
use crate::store::StateFolder;

/// Each failed attempt means that another replica's change was taken.
const MAX_ATTEMPTS: usize = 100;

/// Where records are stored.
#[derive(Clone)]
pub enum Form {
    /// Nowhere, so they end with the process.
    Memory,
    Folder(StateFolder),
    Valkey(Arc<Mirror>),
}

pub enum Change<T> {
    Keep,
    Put(Arc<T>),
    Remove,
}

/// Says whether an account has been erased.
pub type IsErased<'a> = &'a (dyn Fn(Owner) -> bool + Sync);
type Observer<T> = Box<dyn Fn(Option<&T>, Option<&T>) + Send + Sync>;

/// Clones share them. Each record is immutable, and a change replaces it.
pub struct Records<T>(Arc<Inner<T>>);

struct Inner<T> {
    form: Form,
    known: RwLock<Known<T>>,
    changed: watch::Sender<()>,
    observer: OnceLock<Observer<T>>,
    /// Held through a change, so that a flood of one kind takes one place in the queue for Valkey.
    turn: Arc<Mutex<()>>,
}

struct Known<T> {
    by_id: HashMap<String, Arc<T>>,
    /// By file name, the records that cannot be read, and whether a newer replica has written them.
    damaged: HashMap<String, bool>,
    /// If the folder could not be read, the ids that have been written or removed since.
    readable: Option<HashSet<String>>,
}

impl<T> Clone for Records<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Change<T> {
    pub fn put(record: T) -> Self {
        Self::Put(Arc::new(record))
    }
}

impl<T: Record> Records<T> {
    /// Blocks.
    pub(super) fn open(form: &Form) -> Self {
        let mut known = Known { by_id: HashMap::new(), damaged: HashMap::new(), readable: None };
        let form = match form {
            Form::Folder(_) if T::FILES == Files::None => Form::Memory,
            form => form.clone(),
        };
        if let Form::Folder(state) = &form {
            let stored = folder::read_all::<T>(state);
            known.by_id = stored.records.into_iter().map(|it| (it.id(), Arc::new(it))).collect();
            known.damaged = stored.damaged.into_iter().map(|name| (name, false)).collect();
            known.readable = stored.is_unreadable.then(HashSet::new);
        }
        let records = Self(Arc::new(Inner {
            form,
            known: RwLock::new(known),
            changed: watch::Sender::new(()),
            observer: OnceLock::new(),
            turn: Arc::default(),
        }));
        if let Form::Valkey(mirror) = &records.0.form {
            let listening = records.clone();
            mirror.listen(T::KIND, Box::new(move |id, contents| listening.receive(id, contents)));
        }
        records
    }

    pub fn get(&self, id: &str) -> Option<Arc<T>> {
        self.0.known.read().by_id.get(id).cloned()
    }

    pub fn matching(&self, is_wanted: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        self.0.known.read().by_id.values().filter(|record| is_wanted(record)).cloned().collect()
    }

    /// Whether there may be a record with this id that cannot be read.
    pub fn is_damaged(&self, id: &str) -> bool {
        let Known { damaged, readable, .. } = &*self.0.known.read();
        readable.as_ref().is_some_and(|readable| !readable.contains(id))
            || (!damaged.is_empty() && damaged.contains_key(&T::file_name(id)))
    }

    /// Fails if the record is for a newer replica to deal with.
    pub fn check_version(&self, id: &str) -> io::Result<()> {
        match self.0.known.read().damaged.get(&T::file_name(id)) {
            Some(true) => {
                Err(unavailable("a newer Remora wrote this record; upgrade this replica"))
            }
            _ => Ok(()),
        }
    }

    /// It changes whenever a record does.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.0.changed.subscribe()
    }

    /// `observer` is given each record's state before and after a change, by whichever replica. It
    /// must not block. There is only one.
    pub fn observe(&self, observer: impl Fn(Option<&T>, Option<&T>) + Send + Sync + 'static) {
        self.0.observer.set(Box::new(observer)).ok();
    }

    /// Changes a record as `decide` says, which is asked again if another replica came first.
    ///
    /// It is stored before anything can act on it, and once begun it runs to its end even if the request
    /// is dropped. After an error from Valkey it may have been stored all the same.
    pub async fn update<R: Send + 'static>(
        &self,
        id: &str,
        decide: impl FnMut(Option<Arc<T>>) -> (Change<T>, R) + Send + 'static,
    ) -> io::Result<R> {
        self.spawn_update(id, Scope::Record, decide).await
    }

    /// The same, for a `decide` that looks at other records of the kind too.
    pub async fn update_among_all<R: Send + 'static>(
        &self,
        id: &str,
        decide: impl FnMut(Option<Arc<T>>) -> (Change<T>, R) + Send + 'static,
    ) -> io::Result<R> {
        self.spawn_update(id, Scope::Kind, decide).await
    }

    pub async fn put(&self, record: T) -> io::Result<()> {
        let record = Arc::new(record);
        self.update(&record.id(), move |_| (Change::Put(record.clone()), ())).await
    }

    /// Leaves a record with the same id as it is.
    pub async fn put_if_absent(&self, record: T) -> io::Result<()> {
        let record = Arc::new(record);
        let id = record.id();
        let decide = move |known: Option<_>| match known {
            Some(_) => (Change::Keep, ()),
            None => (Change::Put(record.clone()), ()),
        };
        self.update(&id, decide).await
    }

    pub async fn remove(&self, id: &str) -> io::Result<()> {
        self.update(id, |_| (Change::Remove, ())).await
    }

    /// Makes the change only if `seen` is still the record's latest state, so that of all who have
    /// seen one state, only one can act on it. Returns whether it did.
    pub async fn replace(
        &self,
        id: &str,
        seen: Option<Arc<T>>,
        new: Option<Arc<T>>,
    ) -> io::Result<bool> {
        let decide = move |latest: Option<Arc<T>>| {
            if latest.as_ref().map(Arc::as_ptr) != seen.as_ref().map(Arc::as_ptr) {
                return (Change::Keep, false);
            }
            (new.clone().map_or(Change::Remove, Change::Put), true)
        };
        self.update(id, decide).await
    }

    /// Returns those that this call has removed, and no other replica's.
    pub async fn remove_matching(&self, is_dead: impl Fn(&T) -> bool) -> io::Result<Vec<Arc<T>>> {
        let mut removed = Vec::new();
        for record in self.matching(is_dead) {
            if self.replace(&record.id(), Some(record.clone()), None).await? {
                removed.push(record);
            }
        }
        Ok(removed)
    }

    /// Removes those that have expired, and those of erased accounts.
    pub async fn sweep(&self, is_erased: IsErased<'_>) -> io::Result<Vec<Arc<T>>> {
        let now = Timestamp::now();
        self.remove_matching(|record| {
            record.expires().is_some_and(|expiry| expiry <= now)
                || record.owner().is_some_and(is_erased)
        })
        .await
    }

    /// Changes a record in memory alone, until its next change. `edit` gives `None` to leave it.
    pub(super) fn assume(&self, id: &str, edit: impl FnOnce(Option<&T>) -> Option<T>) -> bool {
        let by_id = &mut self.0.known.write().by_id;
        let Some(edited) = edit(by_id.get(id).map(Arc::as_ref)) else { return false };
        by_id.insert(id.into(), Arc::new(edited));
        true
    }

    async fn spawn_update<R: Send + 'static>(
        &self,
        id: &str,
        scope: Scope,
        mut decide: impl FnMut(Option<Arc<T>>) -> (Change<T>, R) + Send + 'static,
    ) -> io::Result<R> {
        let (records, id) = (self.clone(), id.to_owned());
        let own_turn = self.0.turn.clone().lock_owned();
        let Form::Valkey(mirror) = self.0.form.clone() else {
            let own_turn = own_turn.await;
            let task = tokio::spawn(async move {
                let _own_turn = own_turn;
                let (change, outcome) = decide(records.get(&id));
                records.write_file(&id, &change).await?;
                records.apply(&id, change);
                Ok(outcome)
            });
            return task.await?;
        };
        let writer = mirror.clone();
        let task = mirror.runtime.spawn(async move {
            let (_own_turn, mut turn) = writer.turn_after(own_turn).await?;
            for _ in 0..MAX_ATTEMPTS {
                let (change, outcome) = decide(records.get(&id));
                if records.commit(&mut turn, &id, scope, &change).await? {
                    records.apply(&id, change);
                    return Ok(outcome);
                }
            }
            Err(unavailable("other replicas keep changing this record"))
        });
        mirror.link.wait_for(task).await??
    }

    async fn commit(
        &self,
        turn: &mut Turn<'_>,
        id: &str,
        scope: Scope,
        change: &Change<T>,
    ) -> io::Result<bool> {
        let write = match change {
            Change::Keep => Write::Nothing,
            Change::Put(record) => {
                self.check_version(id)?;
                Write::Put { contents: encode(&**record)?, expires: record.expires() }
            }
            Change::Remove => Write::Remove,
        };
        turn.commit(&format!("{}:{id}", T::KIND), scope, write).await
    }

    async fn write_file(&self, id: &str, change: &Change<T>) -> io::Result<()> {
        let Form::Folder(state) = self.0.form.clone() else { return Ok(()) };
        let record = match change {
            Change::Keep => return Ok(()),
            Change::Put(record) => Some(record.clone()),
            Change::Remove => None,
        };
        let id = id.to_owned();
        let written = tokio::task::spawn_blocking(move || match record {
            Some(record) => folder::write(&state, &id, &*record),
            None => folder::remove::<T>(&state, &id),
        });
        written.await?
    }

    /// Takes another replica's change.
    fn receive(&self, id: &str, contents: Option<&[u8]>) {
        match contents.map(decode::<T>) {
            None => self.apply(id, Change::Remove),
            Some(Ok(mut record)) => {
                if let Some(earlier) = self.get(id) {
                    record.take_over(&earlier);
                }
                self.apply(id, Change::put(record));
            }
            Some(Err(error)) => {
                let is_newer = error.is::<NewerVersion>();
                // The parser's own error could quote a secret.
                let why =
                    if is_newer { "is a newer Remora's" } else { "cannot be read with this key" };
                tracing::warn!("one of the shared {} {why}", T::KIND);
                self.set(id, None, Some(is_newer));
            }
        }
    }

    fn apply(&self, id: &str, change: Change<T>) {
        match change {
            Change::Keep => {}
            Change::Put(record) => self.set(id, Some(record), None),
            Change::Remove => self.set(id, None, None),
        }
    }

    fn set(&self, id: &str, record: Option<Arc<T>>, damage: Option<bool>) {
        let earlier = {
            let mut known = self.0.known.write();
            match damage {
                Some(is_newer) => known.damaged.insert(T::file_name(id), is_newer),
                None => known.damaged.remove(&T::file_name(id)),
            };
            if let Some(readable) = &mut known.readable {
                readable.insert(id.into());
            }
            match &record {
                Some(record) => known.by_id.insert(id.into(), record.clone()),
                None => known.by_id.remove(id),
            }
        };
        if let Some(observer) = self.0.observer.get() {
            observer(earlier.as_deref(), record.as_deref());
        }
        self.0.changed.send_replace(());
    }
}
