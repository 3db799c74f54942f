//! Whose an HTTP/2 connection is, which follows from its open streams.
//!
//! A proxy sends many people's requests on one connection. Each stream is charged to its own
//! caller, and the connection to one of those who have a stream open. So it is never evicted under
//! a caller's request, and nobody pays for a connection that only others keep busy.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::registry::{ConnectionId, Registry};
use crate::capacity::{Holder, NoRoom};

/// The task and the state of a stream with a small head, measured with open event streams.
pub const STREAM_SIZE: usize = 12 << 10;

pub struct Streams {
    connection: ConnectionId,
    open: Vec<Stream>,
}

struct Stream {
    id: ConnectionId,
    /// `None` until its request has shown a credential.
    holder: Option<Holder>,
    /// Whether the gateway has waited for its client while that was a stranger.
    has_stalled: bool,
    /// A connection's own charge covers one stream, so that a caller whose share is full can still
    /// cancel a call.
    is_prepaid: bool,
}

impl Streams {
    pub fn of(connection: ConnectionId) -> Self {
        Self { connection, open: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn open(
        &mut self,
        registry: &mut Registry,
        head_size: usize,
        eviction: &Arc<Notify>,
        now: Instant,
    ) -> ConnectionId {
        if self.is_empty() {
            registry.begin_request(self.connection);
        }
        let id = registry.add_stream(STREAM_SIZE + head_size, eviction, now);
        self.open.push(Stream { id, holder: None, has_stalled: false, is_prepaid: false });
        id
    }

    pub fn assign(
        &mut self,
        registry: &mut Registry,
        id: ConnectionId,
        holder: Holder,
    ) -> Result<(), NoRoom> {
        if self.holders().next().is_none() {
            registry.begin_request(self.connection);
            registry.assign(self.connection, holder.clone())?;
        }
        let is_prepaid_taken = self.open.iter().any(|stream| stream.is_prepaid);
        let Some(stream) = self.find(id) else { return Ok(()) };
        if let Err(no_room) = registry.assign(id, holder.clone()) {
            if is_prepaid_taken {
                return Err(no_room);
            }
            stream.is_prepaid = true;
            registry.shrink(id, STREAM_SIZE);
            registry.assign(id, holder.clone())?;
        }
        stream.holder = Some(holder);
        Ok(())
    }

    /// The gateway waits for the client of a stream that has shown no credential.
    pub fn stall(&mut self, registry: &mut Registry, id: ConnectionId, now: Instant) {
        registry.stall(id, now);
        if let Some(stream) = self.find(id) {
            stream.has_stalled = true;
        }
        if self.holders().next().is_none() {
            registry.stall(self.connection, now);
        }
    }

    /// That wait is over.
    pub fn resume(&mut self, registry: &mut Registry, id: ConnectionId) {
        registry.begin_request(id);
        if let Some(stream) = self.find(id) {
            stream.has_stalled = false;
        }
        if self.holders().next().is_none() && !self.open.iter().any(|stream| stream.has_stalled) {
            registry.begin_request(self.connection);
        }
    }

    pub fn close(&mut self, registry: &mut Registry, id: ConnectionId, now: Instant) {
        registry.remove(id);
        let Some(index) = self.open.iter().position(|stream| stream.id == id) else { return };
        let Some(leaver) = self.open.swap_remove(index).holder else { return };
        if self.holders().any(|holder| *holder == leaver) {
            return;
        }
        if let Some(heir) = self.holders().next() {
            registry.hand_over(self.connection, &leaver, heir);
        } else if self.open.iter().any(|stream| stream.has_stalled) {
            registry.stall(self.connection, now);
        }
    }

    fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.open.iter().filter_map(|stream| stream.holder.as_ref())
    }

    fn find(&mut self, id: ConnectionId) -> Option<&mut Stream> {
        self.open.iter_mut().find(|stream| stream.id == id)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::capacity::Capacity;
    use crate::http::registry::Limits;

    const CONNECTION_SIZE: usize = 50_000;

    struct Connection {
        registry: Registry,
        streams: Streams,
        capacity: Capacity,
    }

    fn user(name: &str) -> Holder {
        Holder::Caller(Some(name.into()))
    }

    impl Connection {
        fn new() -> Self {
            let capacity = Capacity::new(32 << 20);
            let limits = Limits {
                connections: 64,
                grace: Duration::ZERO,
                grace_while_handled: Duration::ZERO,
            };
            let mut registry = Registry::new(limits, capacity.clone(), Instant::now());
            let id = registry.add(CONNECTION_SIZE, &Arc::default(), Instant::now()).unwrap();
            Self { registry, streams: Streams::of(id), capacity }
        }

        fn open(&mut self) -> ConnectionId {
            self.streams.open(&mut self.registry, 0, &Arc::default(), Instant::now())
        }

        fn open_for(&mut self, name: &str) -> Result<ConnectionId, NoRoom> {
            let id = self.open();
            self.streams.assign(&mut self.registry, id, user(name)).map(|()| id)
        }

        fn close(&mut self, id: ConnectionId) {
            self.streams.close(&mut self.registry, id, Instant::now());
        }

        /// Their connections and their memory.
        fn held_by(&self, name: &str) -> [usize; 2] {
            let Capacity { inbound, memory, .. } = &self.capacity;
            [inbound, memory].map(|ledger| ledger.share(user(name)).held())
        }
    }

    #[test]
    fn each_stream_is_its_callers_and_the_connection_passes_to_one_who_is_left() {
        let mut connection = Connection::new();
        let [ada, bob] = ["ada", "bob"].map(|name| connection.open_for(name).unwrap());
        assert_eq!(connection.held_by("ada"), [1, CONNECTION_SIZE + STREAM_SIZE]);
        assert_eq!(connection.held_by("bob"), [0, STREAM_SIZE]);
        connection.close(ada);
        assert_eq!(connection.held_by("ada"), [0, 0]);
        connection.close(bob);
        assert_eq!(connection.held_by("bob"), [1, CONNECTION_SIZE]);
    }

    #[test]
    fn a_strangers_stream_is_evicted_alone_until_no_caller_has_one() {
        let mut connection = Connection::new();
        let (ada, stranger) = (connection.open_for("ada").unwrap(), connection.open());
        let whole = connection.streams.connection;
        connection.streams.stall(&mut connection.registry, stranger, Instant::now());
        connection.registry.evict_strangers(Instant::now());
        let evicted = [whole, ada, stranger].map(|id| connection.registry.is_evicted(id));
        assert_eq!(evicted, [false, false, true]);
        connection.close(ada);
        connection.registry.evict_strangers(Instant::now());
        assert!(connection.registry.is_evicted(whole));
    }

    #[test]
    fn a_caller_whose_share_is_full_gets_one_stream_at_a_time_and_others_get_more() {
        let mut connection = Connection::new();
        connection.open_for("ada").unwrap();
        let mut all = connection.capacity.memory.share(user("ada")).empty_charge();
        while all.grow(1024).is_ok() {}
        let spare = connection.open_for("ada").unwrap();
        connection.open_for("ada").unwrap_err();
        connection.open_for("bob").unwrap();
        connection.close(spare);
        connection.open_for("ada").unwrap();
    }
}
