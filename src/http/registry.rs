//! Whose each open connection is, and which to close when there is no room. It has no I/O or clock.
//!
//! A caller's connection is charged to their shares of the ledgers. A stranger's, which has shown
//! no credential, is not: it takes a descriptor that callers have left, and memory from a budget of
//! the strangers' own. So strangers never keep a caller out, nor callers a health check.
//!
//! Each stream of an HTTP/2 connection has an entry too, since it may be another caller's. It is
//! treated as a connection that takes memory and no descriptor.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::capacity::{Capacity, Charge, Holder, NoRoom};

/// The limit, divided by this, may be open beyond it: newcomers, and those that are being closed.
const OVERFLOW_DIVISOR: usize = 16;
/// Strangers are evicted once they hold `limits.memory` divided by this.
const STRANGERS_MEMORY_DIVISOR: usize = 8;
const MIN_STRANGERS_MEMORY: usize = 4 << 20;
/// A stranger who holds more has no grace, or a few large heads would keep newcomers waiting.
const MAX_MEMORY_IN_GRACE: usize = 64 << 10;
/// The same, with what TLS and HTTP/2 add to any connection.
const MAX_TLS_MEMORY_IN_GRACE: usize = 100 << 10;
/// What is added to a stranger's grace for the round trips of a TLS handshake.
const HANDSHAKE_GRACE: Duration = Duration::from_millis(450);

pub type ConnectionId = u64;

#[derive(Clone, Copy)]
pub struct Limits {
    /// With more connections than this, strangers are evicted.
    pub connections: usize,
    /// How long after it was accepted a stranger is safe from that.
    pub grace: Duration,
    /// The same, while it is the gateway that they wait for.
    pub grace_while_handled: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    /// There is no request, or only a part of its head.
    IdleSince(Instant),
    Handled,
    /// A stranger has yet to send a body, or to read a response.
    Stalled,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    Tls,
    Stream,
}

pub struct Registry {
    limits: Limits,
    capacity: Capacity,
    started_at: Instant,
    entries: BTreeMap<ConnectionId, Entry>,
    last_id: ConnectionId,
    index: Index,
}

/// What would otherwise take a scan of the entries.
#[derive(Default)]
struct Index {
    /// Each caller's idle connections, and all strangers.
    evictable: BTreeSet<Place>,
    strangers_memory: usize,
    /// How many entries are not streams.
    connections: usize,
    /// How many of those are evicted, but have yet to close.
    evicted: usize,
    evicted_memory: usize,
}

/// Whose connection it is, and from when on it may be evicted.
type Place = (Holder, Instant, ConnectionId);

struct Entry {
    kind: Kind,
    accepted_at: Instant,
    activity: Activity,
    owner: Owner,
    memory: usize,
    /// Wakes the connection's task when it is evicted.
    eviction: Arc<Notify>,
}

enum Owner {
    Stranger,
    Evicted,
    Caller { holder: Holder, descriptor: Charge, memory: Charge },
}

impl Registry {
    pub fn new(limits: Limits, capacity: Capacity, now: Instant) -> Self {
        Self {
            limits,
            capacity,
            started_at: now,
            entries: BTreeMap::new(),
            last_id: 0,
            index: Index::default(),
        }
    }

    /// Adds a stranger. `None` while all who could make room for it are too new or still closing.
    pub fn add(
        &mut self,
        memory: usize,
        eviction: &Arc<Notify>,
        now: Instant,
    ) -> Option<ConnectionId> {
        while self.is_crowded() && self.evict_oldest_stranger(now) {}
        let limit = self.limits.connections;
        let is_full = self.index.connections >= limit + limit / OVERFLOW_DIVISOR;
        if is_full || self.is_over_memory_budget() {
            return None;
        }
        Some(self.insert(Kind::Plain, memory, eviction, now))
    }

    /// Adds a stranger's stream. It exists already, so it is evicted if there is no room for it.
    pub fn add_stream(
        &mut self,
        memory: usize,
        eviction: &Arc<Notify>,
        now: Instant,
    ) -> ConnectionId {
        let id = self.insert(Kind::Stream, memory, eviction, now);
        self.enforce_memory_budget(id, now);
        id
    }

    fn insert(
        &mut self,
        kind: Kind,
        memory: usize,
        eviction: &Arc<Notify>,
        now: Instant,
    ) -> ConnectionId {
        self.last_id += 1;
        let entry = Entry {
            kind,
            accepted_at: now,
            activity: if kind == Kind::Stream {
                Activity::Handled
            } else {
                Activity::IdleSince(now)
            },
            owner: Owner::Stranger,
            memory,
            eviction: eviction.clone(),
        };
        self.index.insert(&entry, entry.place(self.last_id, &self.limits));
        self.entries.insert(self.last_id, entry);
        self.last_id
    }

    /// Later entries have higher ids.
    pub fn last_id(&self) -> ConnectionId {
        self.last_id
    }

    pub fn remove(&mut self, id: ConnectionId) {
        if let Some(entry) = self.entries.remove(&id) {
            self.index.remove(&entry, entry.place(id, &self.limits));
        }
    }

    pub fn is_evicted(&self, id: ConnectionId) -> bool {
        self.entries.get(&id).is_none_or(|entry| matches!(entry.owner, Owner::Evicted))
    }

    pub fn has_caller(&self, id: ConnectionId) -> bool {
        self.entries.get(&id).is_some_and(|entry| matches!(entry.owner, Owner::Caller { .. }))
    }

    /// A TLS hello has arrived. That saves a newcomer who was evicted a moment before.
    pub fn begin_handshake(&mut self, id: ConnectionId) {
        let may_be_saved = !self.is_far_over_memory_budget();
        self.update(id, |entry| {
            if may_be_saved {
                entry.save_if_new();
            }
            entry.kind = Kind::Tls;
        });
    }

    /// A request has arrived, which saves a newcomer too.
    pub fn begin_request(&mut self, id: ConnectionId) {
        let may_be_saved = !self.is_far_over_memory_budget();
        self.update(id, |entry| {
            if may_be_saved {
                entry.save_if_new();
            }
            entry.activity = Activity::Handled;
        });
    }

    /// Gives the connection to a caller. Their idle ones are evicted before that is refused.
    pub fn assign(&mut self, id: ConnectionId, holder: Holder) -> Result<(), NoRoom> {
        let Some(entry) = self.entries.get(&id) else { return Ok(()) };
        if matches!(&entry.owner, Owner::Caller { holder: current, .. } if *current == holder) {
            return Ok(());
        }
        let (descriptors, memory) = (entry.descriptors(), entry.memory);
        loop {
            match self.charge(&holder, descriptors, memory) {
                Ok(owner) => {
                    self.update(id, |entry| entry.owner = owner);
                    return Ok(());
                }
                Err(no_room) => {
                    let (_, idle) = self.first_evictable(&holder).ok_or(no_room)?;
                    self.evict(idle);
                }
            }
        }
    }

    /// If the connection is `from`'s, moves its charges to `to`. That needs no room, since no more
    /// is held than before.
    pub fn hand_over(&mut self, id: ConnectionId, from: &Holder, to: &Holder) {
        let capacity = self.capacity.clone();
        self.update(id, |entry| {
            let Owner::Caller { holder, descriptor, memory } = &mut entry.owner else { return };
            if holder != from {
                return;
            }
            *holder = to.clone();
            for (charge, ledger) in [(descriptor, capacity.inbound), (memory, capacity.memory)] {
                let amount = charge.amount();
                *charge = ledger.share(to.clone()).empty_charge();
                charge.grow_regardless(amount);
            }
        });
    }

    /// The gateway waits for a client whose request has shown no credential.
    pub fn stall(&mut self, id: ConnectionId, now: Instant) {
        self.update(id, |entry| {
            entry.activity = Activity::Stalled;
            entry.disown();
        });
        self.enforce_memory_budget(id, now);
    }

    /// The whole response has been written, and the memory that was `freed` is no longer held.
    pub fn end_request(&mut self, id: ConnectionId, freed: usize, now: Instant) {
        self.update(id, |entry| {
            entry.activity = Activity::IdleSince(now);
            entry.shrink(freed);
        });
    }

    pub fn shrink(&mut self, id: ConnectionId, amount: usize) {
        self.update(id, |entry| entry.shrink(amount));
    }

    /// Notes memory that the connection holds already.
    pub fn grow(&mut self, id: ConnectionId, amount: usize, now: Instant) {
        self.update(id, |entry| {
            entry.memory += amount;
            let Owner::Caller { memory, .. } = &mut entry.owner else { return };
            if entry.activity == Activity::Handled {
                memory.grow_regardless(amount);
            } else if memory.grow(amount).is_err() {
                entry.disown();
            }
        });
        self.enforce_memory_budget(id, now);
    }

    /// Evicts every stranger whose grace is over.
    pub fn evict_strangers(&mut self, now: Instant) {
        while self.evict_oldest_stranger(now) {}
    }

    /// Evicts every entry up to `last`, whoever's it is.
    pub fn evict_through(&mut self, last: ConnectionId) {
        let ids: Vec<_> = self.entries.range(..=last).map(|(id, _)| *id).collect();
        for id in ids {
            self.evict(id);
        }
    }

    fn charge(&self, holder: &Holder, descriptors: usize, memory: usize) -> Result<Owner, NoRoom> {
        Ok(Owner::Caller {
            descriptor: self.capacity.inbound.share(holder.clone()).charge(descriptors)?,
            memory: self.capacity.memory.share(holder.clone()).charge(memory)?,
            holder: holder.clone(),
        })
    }

    fn is_crowded(&self) -> bool {
        self.index.connections - self.index.evicted >= self.limits.connections
            || self.is_over_memory_budget()
    }

    fn memory_budget(&self) -> usize {
        (self.capacity.memory.limit() / STRANGERS_MEMORY_DIVISOR).max(MIN_STRANGERS_MEMORY)
    }

    fn is_over_memory_budget(&self) -> bool {
        self.index.strangers_memory > self.memory_budget()
    }

    fn is_far_over_memory_budget(&self) -> bool {
        self.index.strangers_memory + self.index.evicted_memory > 2 * self.memory_budget()
    }

    /// Thousands can grow at once, before any that were evicted for them have closed. So at twice
    /// the budget, the one that has grown goes, however new it is.
    fn enforce_memory_budget(&mut self, grown: ConnectionId, now: Instant) {
        while self.is_over_memory_budget() && self.evict_oldest_stranger(now) {}
        let is_stranger = |entry: &Entry| matches!(entry.owner, Owner::Stranger);
        if self.is_far_over_memory_budget() && self.entries.get(&grown).is_some_and(is_stranger) {
            self.evict(grown);
        }
    }

    /// False if there is none whose grace is over.
    fn evict_oldest_stranger(&mut self, now: Instant) -> bool {
        match self.first_evictable(&Holder::Strangers) {
            Some((from, id)) if from <= now => {
                self.evict(id);
                true
            }
            _ => false,
        }
    }

    fn first_evictable(&self, holder: &Holder) -> Option<(Instant, ConnectionId)> {
        let before_all = (holder.clone(), self.started_at, 0);
        let (found, from, id) = self.index.evictable.range(before_all..).next()?;
        if found == holder { Some((*from, *id)) } else { None }
    }

    fn evict(&mut self, id: ConnectionId) {
        self.update(id, |entry| {
            entry.owner = Owner::Evicted;
            entry.eviction.notify_one();
        });
    }

    /// Every change to an entry goes through here, which keeps the index true.
    fn update(&mut self, id: ConnectionId, change: impl FnOnce(&mut Entry)) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        self.index.remove(entry, entry.place(id, &self.limits));
        change(entry);
        self.index.insert(entry, entry.place(id, &self.limits));
    }
}

impl Index {
    fn insert(&mut self, entry: &Entry, place: Option<Place>) {
        self.evictable.extend(place);
        self.connections += entry.descriptors();
        match entry.owner {
            Owner::Stranger => self.strangers_memory += entry.memory,
            Owner::Evicted => {
                self.evicted += entry.descriptors();
                self.evicted_memory += entry.memory;
            }
            Owner::Caller { .. } => {}
        }
    }

    fn remove(&mut self, entry: &Entry, place: Option<Place>) {
        if let Some(place) = place {
            self.evictable.remove(&place);
        }
        self.connections -= entry.descriptors();
        match entry.owner {
            Owner::Stranger => self.strangers_memory -= entry.memory,
            Owner::Evicted => {
                self.evicted -= entry.descriptors();
                self.evicted_memory -= entry.memory;
            }
            Owner::Caller { .. } => {}
        }
    }
}

impl Entry {
    /// A stranger's grace counts from the accept, so that no series of requests prolongs it.
    fn place(&self, id: ConnectionId, limits: &Limits) -> Option<Place> {
        let is_tls = self.kind == Kind::Tls;
        let max_memory = if is_tls { MAX_TLS_MEMORY_IN_GRACE } else { MAX_MEMORY_IN_GRACE };
        let (holder, from) = match (&self.owner, self.activity) {
            (Owner::Stranger, _) if self.memory > max_memory => {
                (Holder::Strangers, self.accepted_at)
            }
            (Owner::Stranger, Activity::Handled) => {
                (Holder::Strangers, self.accepted_at + limits.grace_while_handled)
            }
            (Owner::Stranger, _) if is_tls => {
                (Holder::Strangers, self.accepted_at + limits.grace + HANDSHAKE_GRACE)
            }
            (Owner::Stranger, _) => (Holder::Strangers, self.accepted_at + limits.grace),
            (Owner::Caller { holder, .. }, Activity::IdleSince(since)) => (holder.clone(), since),
            (Owner::Caller { .. } | Owner::Evicted, _) => return None,
        };
        Some((holder, from, id))
    }

    fn descriptors(&self) -> usize {
        usize::from(self.kind != Kind::Stream)
    }

    fn shrink(&mut self, amount: usize) {
        self.memory -= amount;
        if amount > 0
            && let Owner::Caller { memory, .. } = &mut self.owner
        {
            memory.resize(self.memory).ok();
        }
    }

    /// Undoes the eviction of a connection that has had no request yet.
    fn save_if_new(&mut self) {
        let is_new = self.activity == Activity::IdleSince(self.accepted_at);
        if is_new && matches!(self.owner, Owner::Evicted) {
            self.owner = Owner::Stranger;
        }
    }

    fn disown(&mut self) {
        if matches!(self.owner, Owner::Caller { .. }) {
            self.owner = Owner::Stranger;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capacity::{Ledger, Resource};

    const LIMITS: Limits = Limits {
        connections: 64,
        grace: Duration::from_millis(50),
        grace_while_handled: Duration::from_secs(1),
    };

    fn registry(now: Instant) -> Registry {
        let inbound = Ledger::new(Resource::Inbound, LIMITS.connections);
        Registry::new(LIMITS, Capacity { inbound, ..Capacity::new(32 << 20) }, now)
    }

    fn add(registry: &mut Registry, now: Instant) -> Option<ConnectionId> {
        registry.add(1024, &Arc::default(), now)
    }

    fn user(number: usize) -> Holder {
        Holder::Caller(Some(number.to_string().into()))
    }

    #[test]
    fn a_stranger_is_safe_for_a_while_and_longer_if_their_request_is_being_handled() {
        let start = Instant::now();
        let mut registry = registry(start);
        let ids: Vec<_> = std::iter::from_fn(|| add(&mut registry, start)).collect();
        assert_eq!((ids.len(), registry.index.evicted), (68, 0));

        registry.begin_request(ids[0]);
        assert_eq!(add(&mut registry, start + LIMITS.grace), None);
        let evicted: Vec<_> = ids.iter().copied().filter(|&id| registry.is_evicted(id)).collect();
        assert_eq!(evicted, ids[1..6]);
        registry.remove(ids[1]);
        assert!(add(&mut registry, start + LIMITS.grace).is_some());

        // A new request does not renew the grace.
        let later = start + LIMITS.grace_while_handled;
        registry.end_request(ids[0], 0, later);
        registry.begin_request(ids[0]);
        registry.evict_strangers(later);
        assert!(registry.is_evicted(ids[0]));
    }

    #[test]
    fn a_handshake_has_time_for_its_round_trips() {
        let start = Instant::now();
        let mut registry = registry(start);
        let id = add(&mut registry, start).unwrap();
        registry.evict_strangers(start + LIMITS.grace);
        registry.begin_handshake(id);
        registry.evict_strangers(start + HANDSHAKE_GRACE);
        assert!(!registry.is_evicted(id));
        registry.evict_strangers(start + LIMITS.grace + HANDSHAKE_GRACE);
        assert!(registry.is_evicted(id));
    }

    #[test]
    fn a_stranger_who_holds_much_goes_before_older_ones_and_at_once() {
        let start = Instant::now();
        let mut registry = registry(start);
        let [small, large] = [(); 2].map(|()| add(&mut registry, start).unwrap());
        registry.grow(large, MIN_STRANGERS_MEMORY, start);
        assert_eq!([small, large].map(|id| registry.is_evicted(id)), [false, true]);
    }

    #[test]
    fn a_request_that_has_just_arrived_undoes_an_eviction() {
        let start = Instant::now();
        let mut registry = registry(start);
        let [newcomer, probed] = [(); 2].map(|()| add(&mut registry, start).unwrap());
        registry.end_request(probed, 0, start + LIMITS.grace);
        registry.evict_strangers(start + LIMITS.grace);
        for id in [newcomer, probed] {
            registry.begin_request(id);
        }
        assert_eq!([newcomer, probed].map(|id| registry.is_evicted(id)), [false, true]);
        registry.assign(probed, user(0)).unwrap();
        assert!(!registry.is_evicted(probed));
    }

    #[test]
    fn whatever_happens_only_idle_callers_are_evicted_and_all_is_given_back() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut now = Instant::now();
            let mut registry = registry(now);
            let is_busy_caller = |entry: &Entry| {
                matches!(entry.owner, Owner::Caller { .. }) && entry.activity == Activity::Handled
            };
            for _ in 0..2000 {
                now += Duration::from_millis(random.u64(..5));
                let id = random.choice(registry.entries.keys().copied()).unwrap_or_default();
                let busy = registry.entries.iter().filter(|(_, entry)| is_busy_caller(entry));
                let others: Vec<_> = busy.map(|(id, _)| *id).filter(|busy| *busy != id).collect();
                match random.u8(..15) {
                    0 => registry.remove(id),
                    1 => registry.stall(id, now),
                    2 => registry.end_request(id, 0, now),
                    3 => registry.grow(id, random.usize(..1 << 20), now),
                    4 | 5 => registry.begin_request(id),
                    6..9 => drop(registry.assign(id, user(random.usize(..2)))),
                    9 => drop(registry.add_stream(1024, &Arc::default(), now)),
                    10 => registry.hand_over(id, &user(0), &user(1)),
                    _ => drop(add(&mut registry, now)),
                }
                assert!(others.iter().all(|id| registry.has_caller(*id)), "seed {seed}");
                assert!(registry.index.connections <= 68, "seed {seed}");
            }
            while let Some(&id) = registry.entries.keys().next() {
                registry.remove(id);
            }
            let Index { evictable, strangers_memory, connections, evicted, evicted_memory } =
                registry.index;
            let Capacity { memory, inbound, .. } = registry.capacity;
            assert_eq!([evictable.len(), strangers_memory, evicted, evicted_memory], [0; 4]);
            assert_eq!([connections, memory.used(), inbound.used()], [0; 3]);
        }
    }
}
