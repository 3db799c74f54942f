//! A connection's place among those that are open, through which it reports to the registry.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::registry::{ConnectionId, Limits, Registry};
use super::streams::Streams;
use crate::capacity::{Capacity, Holder};
use crate::protocol::{RpcError, code};

/// A client sends its request right after it connects. In a flood, this also sets the pace at which
/// connections are accepted, so it is short.
const GRACE: Duration = Duration::from_millis(50);
/// Enough to check a password, or to fetch an identity provider's keys.
const GRACE_WHILE_HANDLED: Duration = Duration::from_secs(1);
/// Commands are few, and may be slow to start and long in their work.
const COMMAND_GRACE: Duration = Duration::from_millis(250);
const COMMAND_GRACE_WHILE_HANDLED: Duration = Duration::from_secs(600);
const COMMANDS_DIVISOR: usize = 32;
const MIN_COMMANDS: usize = 16;
const ADMIT_RETRY_INTERVAL: Duration = Duration::from_millis(1);
/// The task and the socket of a connection that has sent nothing.
const SILENT_CONNECTION_SIZE: usize = 4 << 10;

/// The connections of one listener.
pub struct Slots {
    registry: Mutex<Registry>,
    is_out_of_descriptors: AtomicBool,
}

impl Slots {
    pub fn for_clients(capacity: Capacity) -> Arc<Self> {
        let connections = capacity.inbound.limit();
        let limits = Limits { connections, grace: GRACE, grace_while_handled: GRACE_WHILE_HANDLED };
        Self::new(limits, capacity)
    }

    /// For the state folder's socket, whose connections are never assigned to a caller.
    pub(super) fn for_commands(capacity: Capacity) -> Arc<Self> {
        let limits = Limits {
            connections: (capacity.inbound.limit() / COMMANDS_DIVISOR).max(MIN_COMMANDS),
            grace: COMMAND_GRACE,
            grace_while_handled: COMMAND_GRACE_WHILE_HANDLED,
        };
        Self::new(limits, capacity)
    }

    fn new(limits: Limits, capacity: Capacity) -> Arc<Self> {
        let registry = Mutex::new(Registry::new(limits, capacity, Instant::now()));
        Arc::new(Self { registry, is_out_of_descriptors: false.into() })
    }

    /// Makes room for a new connection. That waits only until some stranger's grace is over.
    pub async fn admit(self: &Arc<Self>) -> Arc<Slot> {
        let eviction = Arc::default();
        loop {
            let added = self.registry.lock().add(SILENT_CONNECTION_SIZE, &eviction, Instant::now());
            if let Some(id) = added {
                return Slot::new(id, self.clone(), eviction, None);
            }
            sleep(ADMIT_RETRY_INTERVAL).await;
        }
    }

    pub(super) fn evict_strangers(&self) {
        self.registry.lock().evict_strangers(Instant::now());
    }

    /// Closes, after `delay`, whatever is left then of the connections that are open now.
    pub(super) fn close_all_after(self: &Arc<Self>, delay: Duration) {
        let last = self.registry.lock().last_id();
        let slots = self.clone();
        tokio::spawn(async move {
            sleep(delay).await;
            slots.registry.lock().evict_through(last);
        });
    }

    /// While this is set, callers get no further connections, which they could keep for ever.
    pub(super) fn set_out_of_descriptors(&self, is_out: bool) {
        self.is_out_of_descriptors.store(is_out, Relaxed);
    }
}

/// That of a connection, or of one stream of an HTTP/2 connection. A handler gets whichever its
/// request has to itself. The flags are about the request in progress.
pub struct Slot {
    id: ConnectionId,
    slots: Arc<Slots>,
    eviction: Arc<Notify>,
    /// Whether a read has had to wait since the request began. If not, the next one is pipelined.
    has_read_everything: AtomicBool,
    is_assigned: AtomicBool,
    /// Whether hyper has all of the response, though it may not have written it yet.
    is_answered: AtomicBool,
    response_size: AtomicUsize,
    /// Of a stream: the slot of the connection that carries it.
    connection: Option<Arc<Slot>>,
    /// Of an HTTP/2 connection. It is locked after the registry.
    streams: Mutex<Streams>,
    last_stream_closed: Notify,
}

impl Slot {
    fn new(
        id: ConnectionId,
        slots: Arc<Slots>,
        eviction: Arc<Notify>,
        connection: Option<Arc<Self>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            slots,
            eviction,
            has_read_everything: true.into(),
            is_assigned: false.into(),
            is_answered: false.into(),
            response_size: 0.into(),
            connection,
            streams: Mutex::new(Streams::of(id)),
            last_stream_closed: Notify::new(),
        })
    }

    /// Call this when a request has shown a valid credential. Behind a proxy, the connection's next
    /// request may be another caller's.
    pub fn assign(&self, holder: Holder) -> Result<(), RpcError> {
        let mut registry = self.registry();
        let connection_id = self.connection.as_ref().map_or(self.id, |connection| connection.id);
        if self.slots.is_out_of_descriptors.load(Relaxed) && !registry.has_caller(connection_id) {
            let message =
                "The gateway has as many open files as `ulimit -n` allows; try again shortly";
            return Err(RpcError::new(code::OVERLOADED, message));
        }
        match &self.connection {
            Some(connection) => connection.streams.lock().assign(&mut registry, self.id, holder)?,
            None => registry.assign(self.id, holder)?,
        }
        self.is_assigned.store(true, Relaxed);
        Ok(())
    }

    /// Call this before waiting for the client. Unless the request has been assigned, the
    /// connection is a stranger's from here on, whoever had it before.
    pub fn wait_for_client(&self) {
        if self.is_assigned.load(Relaxed) {
            return;
        }
        let (mut registry, now) = (self.registry(), Instant::now());
        match &self.connection {
            Some(connection) => connection.streams.lock().stall(&mut registry, self.id, now),
            None => registry.stall(self.id, now),
        }
    }

    /// Call this when that wait is over, and the request is worked on again.
    pub fn resume(&self) {
        let mut registry = self.registry();
        match &self.connection {
            Some(connection) => connection.streams.lock().resume(&mut registry, self.id),
            None => registry.begin_request(self.id),
        }
    }

    /// Counts a response that nothing else has charged, until it is written.
    pub fn hold_response(&self, size: usize) {
        self.response_size.fetch_add(size, Relaxed);
        self.grow(size);
    }

    pub(super) fn grow(&self, amount: usize) {
        self.registry().grow(self.id, amount, Instant::now());
    }

    pub(super) fn begin_handshake(&self) {
        self.registry().begin_handshake(self.id);
    }

    /// The slot of a new stream on this connection. `head_size` is what its head takes beyond a
    /// small one.
    pub(super) fn open_stream(self: &Arc<Self>, head_size: usize) -> Arc<Self> {
        let eviction = Arc::default();
        let mut registry = self.registry();
        self.is_answered.store(false, Relaxed);
        let id = self.streams.lock().open(&mut registry, head_size, &eviction, Instant::now());
        Self::new(id, self.slots.clone(), eviction, Some(self.clone()))
    }

    /// Returns once this connection has had no stream for `time`, and has nothing left to write.
    pub(super) async fn without_streams_for(&self, time: Duration) {
        loop {
            if timeout(time, self.last_stream_closed.notified()).await.is_err()
                && self.streams.lock().is_empty()
                && !self.is_answered.load(Relaxed)
            {
                return;
            }
        }
    }

    pub(super) fn read_blocked(&self) {
        self.has_read_everything.store(true, Relaxed);
    }

    /// Returns whether the request is pipelined.
    pub(super) fn begin_request(&self) -> bool {
        self.is_assigned.store(false, Relaxed);
        self.is_answered.store(false, Relaxed);
        self.registry().begin_request(self.id);
        !self.has_read_everything.swap(false, Relaxed)
    }

    pub(super) fn end_response(&self) {
        self.is_answered.store(true, Relaxed);
    }

    /// Call this when hyper has written all that it has. Returns whether that ended a request.
    pub(super) fn flushed(&self) -> bool {
        if !self.is_answered.swap(false, Relaxed) {
            return false;
        }
        let response_size = self.response_size.swap(0, Relaxed);
        self.registry().end_request(self.id, response_size, Instant::now());
        true
    }

    /// Returns when the connection has to close. Poll the connection first: a request that has just
    /// arrived can undo an eviction.
    pub(super) async fn evicted(&self) {
        while !self.registry().is_evicted(self.id) {
            self.eviction.notified().await;
        }
    }

    fn registry(&self) -> MutexGuard<'_, Registry> {
        self.slots.registry.lock()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut registry = self.registry();
        let Some(connection) = &self.connection else { return registry.remove(self.id) };
        let mut streams = connection.streams.lock();
        streams.close(&mut registry, self.id, Instant::now());
        if streams.is_empty() {
            connection.end_response();
            connection.last_stream_closed.notify_one();
        }
    }
}
