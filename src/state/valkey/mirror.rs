//! A copy of every shared record, kept in step through `sync.lua`.
//!
//! One exchange runs at a time, so the copy is always the store as it was at one moment. A change is
//! decided on that copy, and Valkey takes it only if what it was decided on still stands.

use std::collections::{HashMap, HashSet};
use std::io;
use std::mem::replace;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use redis::Script;
use tokio::sync::{MutexGuard, watch};
use tokio::time::Instant;

use super::endpoint::Endpoint;
use super::link::{Link, unavailable};
use super::runtime::Runtime;
use super::witness::Witness;
use crate::secret::Sealer;

static SYNC: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("sync.lua")));

/// A record outlives its expiry by this, so that a replica sees it expire, whatever its clock says.
const EXPIRY_GRACE: Duration = Duration::from_mins(1);

/// Is told a record's id, and its contents unless it has been removed. Those that cannot be
/// decrypted are empty.
type Listener = Box<dyn Fn(&str, Option<&[u8]>) + Send + Sync>;
/// Sealed records, by their names.
type Records = HashMap<String, Vec<u8>>;

pub struct Mirror {
    pub link: Link,
    pub runtime: Runtime,
    pub(super) sealer: Sealer,
    /// Changes with each step that this replica sees.
    pub witness: watch::Sender<Witness>,
    position: tokio::sync::Mutex<Position>,
    copy: Mutex<Contents>,
    /// When the last exchange began that left the copy complete.
    heard_at: RwLock<Option<Instant>>,
    lost_at: RwLock<Option<Timestamp>>,
    /// Held while the witness is written.
    pub(super) saving: Mutex<()>,
}

#[derive(Default)]
struct Contents {
    records: Records,
    /// By kind.
    listeners: HashMap<&'static str, Listener>,
}

struct Position {
    /// The number of the last change that has been read.
    cursor: u64,
    /// The pages so far, while everything is being read anew.
    pages: Option<Records>,
    /// The id of the connections that the script has been told of.
    connections: String,
}

/// What must be unchanged for a write to be taken.
#[derive(Clone, Copy)]
pub enum Scope {
    Record,
    /// All records of its kind.
    Kind,
}

pub enum Write {
    /// Only finds out whether the copy was right.
    Nothing,
    Put {
        contents: Vec<u8>,
        expires: Option<Timestamp>,
    },
    Remove,
}

/// The script's last arguments. The default only reads.
#[derive(Default)]
struct Request<'a> {
    action: &'a str,
    name: &'a str,
    scope: &'a str,
    value: &'a [u8],
    lifetime: String,
}

/// The store's head, three flags, the new cursor, and the changes.
type Reply = (
    (u64, String, u64, String, Option<i64>),
    (bool, bool, bool),
    u64,
    Vec<(String, Option<Vec<u8>>)>,
);

/// While it is held, only its holder changes the copy.
pub struct Turn<'a> {
    mirror: &'a Mirror,
    position: MutexGuard<'a, Position>,
}

impl Mirror {
    pub fn new(
        endpoint: Endpoint,
        prefix: &str,
        sealer: Sealer,
        witness: Witness,
    ) -> io::Result<Arc<Self>> {
        let position =
            Position { cursor: 0, pages: Some(Records::new()), connections: String::new() };
        Ok(Arc::new(Self {
            link: Link::new(endpoint, prefix),
            runtime: Runtime::start()?,
            sealer,
            witness: watch::Sender::new(witness),
            position: position.into(),
            copy: Mutex::default(),
            heard_at: RwLock::default(),
            lost_at: RwLock::default(),
            saving: Mutex::default(),
        }))
    }

    pub(super) async fn poll(&self) -> io::Result<()> {
        self.link.connect_if_needed().await?;
        let mut turn = Turn { mirror: self, position: self.position.lock().await };
        turn.exchange(&Request::default()).await.map(drop)
    }

    pub fn epoch(&self) -> u64 {
        self.witness.borrow().epoch
    }

    /// When the copy was last known to be complete.
    pub fn heard_at(&self) -> Option<Instant> {
        *self.heard_at.read()
    }

    pub fn lost_at(&self) -> Option<Timestamp> {
        *self.lost_at.read()
    }

    /// `listener` is told of each record of the kind, now and whenever another replica changes it.
    pub fn listen(&self, kind: &'static str, listener: Listener) {
        let mut copy = self.copy.lock();
        for (name, sealed) in &copy.records {
            if let Some((_, id)) = name.split_once(':').filter(|(own, _)| *own == kind) {
                listener(id, Some(&self.sealer.open(name, sealed).unwrap_or_default()));
            }
        }
        copy.listeners.insert(kind, listener);
    }

    /// Returns once the copy has every change from before the call. Callers share round trips.
    pub async fn catch_up(self: &Arc<Self>) -> io::Result<()> {
        self.link.connections()?;
        let (mirror, now) = (self.clone(), Instant::now());
        let caught_up = self.runtime.spawn(async move {
            let mut turn = mirror.turn().await?;
            if mirror.heard_at().is_none_or(|heard| heard <= now) {
                turn.exchange(&Request::default()).await?;
            }
            Ok(())
        });
        self.link.wait_for(caught_up).await??
    }

    async fn turn(&self) -> io::Result<Turn<'_>> {
        Ok(self.turn_after(async {}).await?.1)
    }

    /// Waits for `first` and then for the turn, within one timeout.
    pub async fn turn_after<T>(&self, first: impl Future<Output = T>) -> io::Result<(T, Turn<'_>)> {
        let both =
            async { (first.await, Turn { mirror: self, position: self.position.lock().await }) };
        self.link.wait_for(both).await
    }

    /// Has the whole fleet act as after a loss, but voids no record.
    pub async fn note_loss(&self) -> io::Result<()> {
        let request = Request { action: "note loss", ..Request::default() };
        let is_done = self.turn().await?.exchange(&request).await?;
        if is_done { Ok(()) } else { Err(unavailable("it is busy")) }
    }

    /// Has the whole fleet act as after a loss, which voids its grants and approvals.
    pub async fn begin_epoch(&self) -> io::Result<()> {
        let request = Request { action: "begin epoch", ..Request::default() };
        self.turn().await?.exchange(&request).await.map(drop)
    }

    fn set_lost_at(&self, time: Option<Timestamp>) {
        let is_recent = |time| Timestamp::now().duration_since(time).as_mins() < 1;
        if replace(&mut *self.lost_at.write(), time) != time && time.is_some_and(is_recent) {
            tracing::warn!(
                "the shared state has lost data: earlier grants, approvals and console sessions \
                 are void, and every credential counts as marked"
            );
        }
    }

    fn apply(&self, copy: &mut Contents, name: String, sealed: Option<Vec<u8>>) {
        if copy.records.get(&name) == sealed.as_ref() {
            return;
        }
        if let Some((kind, id)) = name.split_once(':')
            && let Some(listener) = copy.listeners.get(kind)
        {
            let contents =
                sealed.as_ref().map(|it| self.sealer.open(&name, it).unwrap_or_default());
            listener(id, contents.as_deref());
        }
        copy.set(name, sealed);
    }
}

impl Contents {
    fn set(&mut self, name: String, sealed: Option<Vec<u8>>) {
        match sealed {
            Some(sealed) => self.records.insert(name, sealed),
            None => self.records.remove(&name),
        };
    }
}

impl Turn<'_> {
    /// False if the write was not taken. The copy is then up to date, and can be decided on again.
    ///
    /// No listener is told of the write itself.
    pub async fn commit(&mut self, name: &str, scope: Scope, write: Write) -> io::Result<bool> {
        let scope = if matches!(scope, Scope::Kind) { "kind" } else { "record" };
        let mut request = Request { action: "check", name, scope, ..Request::default() };
        let mut sealed = None;
        match write {
            Write::Nothing => return self.exchange(&request).await,
            Write::Remove => request.action = "remove",
            Write::Put { contents, expires } => {
                sealed = self.mirror.sealer.seal(name, contents);
                request.action = "put";
                request.value = sealed.as_ref().ok_or(io::ErrorKind::InvalidData)?;
                request.lifetime = expires.map(milliseconds_to_keep).unwrap_or_default();
            }
        }
        let is_done = self.exchange(&request).await?;
        if is_done {
            self.mirror.copy.lock().set(name.into(), sealed);
        }
        Ok(is_done)
    }

    /// Reads until the copy is complete. Returns whether the request was taken.
    async fn exchange(&mut self, request: &Request<'_>) -> io::Result<bool> {
        let mirror = self.mirror;
        let mut request = request;
        let only_read = Request::default();
        loop {
            let asked_at = Instant::now();
            let (head, flags, cursor, changes) = self.send(request).await?;
            let (epoch, term, sequence, stamps, lost_at) = head;
            let (starts_over, is_complete, is_done) = flags;
            self.position.cursor = cursor;
            if starts_over {
                self.position.pages = Some(Records::new());
            }
            // First, so that there is no moment at which a lost mark reads as none.
            mirror.set_lost_at(lost_at.and_then(|time| Timestamp::from_millisecond(time).ok()));
            self.take_changes(changes, is_complete);
            mirror.witness.send_if_modified(|seen| {
                let now = Witness { epoch, term, sequence, stamps, ..*seen };
                replace(seen, now) != *seen
            });
            if is_complete {
                *mirror.heard_at.write() = Some(asked_at);
                mirror.link.note_success();
                return Ok(is_done);
            }
            request = &only_read;
        }
    }

    async fn send(&mut self, request: &Request<'_>) -> io::Result<Reply> {
        let Mirror { link, sealer, witness, .. } = self.mirror;
        let connections = link.connections()?;
        let is_new = self.position.connections != connections.id;
        let seen = witness.borrow().clone();
        let mut script = SYNC.prepare_invoke();
        for name in ["head", "index", "expiry", "removed", "terms"] {
            script.key(link.key(name));
        }
        script
            .arg((link.key("record:"), sealer.key_ids.join(" "), Timestamp::now().as_millisecond()))
            .arg(if is_new { connections.id.as_str() } else { "" })
            .arg((seen.epoch, seen.term, seen.sequence, seen.stamps))
            .arg((self.position.cursor, self.position.pages.is_some()))
            .arg((request.action, request.name, request.scope, request.value, &request.lifetime));
        let reply = link.run(&connections, &script).await?;
        self.position.connections.clone_from(&connections.id);
        Ok(reply)
    }

    fn take_changes(&mut self, mut changes: Vec<(String, Option<Vec<u8>>)>, is_complete: bool) {
        let (mirror, position) = (self.mirror, &mut *self.position);
        let mut copy = mirror.copy.lock();
        if let Some(pages) = &mut position.pages {
            for (name, sealed) in changes.drain(..) {
                match sealed {
                    Some(sealed) => pages.insert(name, sealed),
                    None => pages.remove(&name),
                };
            }
        }
        if let Some(mut all) = position.pages.take_if(|_| is_complete) {
            let names: HashSet<_> = all.keys().chain(copy.records.keys()).cloned().collect();
            for name in names {
                let stored = all.remove(&name);
                changes.push((name, stored));
            }
        }
        for (name, sealed) in changes {
            mirror.apply(&mut copy, name, sealed);
        }
    }
}

fn milliseconds_to_keep(expires: Timestamp) -> String {
    let left = Duration::try_from(Timestamp::now().duration_until(expires)).unwrap_or_default();
    (left + EXPIRY_GRACE).as_millis().to_string()
}
