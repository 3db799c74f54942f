//! Who may have another connection: the shares of callers, of servers and of origins.
//!
//! A call takes a [`CallSlot`] before it is sent, and that is where sharing happens. [`Sockets`]
//! is the bound beneath it, on every socket that is open, whoever opened it and why.

use std::sync::{Arc, Weak};
use std::time::Duration;

use http::Uri;
use parking_lot::Mutex;

use crate::capacity::{Capacity, Charge, Holder, Ledger, Resource, Share, wait_for_room};
use crate::protocol::{CallError, ErrorKind};

/// Long enough for a burst of quick calls to pass.
const ROOM_TIMEOUT: Duration = Duration::from_secs(2);
/// A caller leaves free in a server's share what they hold, divided by this.
const CALLER_HEADROOM_DIVISOR: usize = 16;

/// There was no room for a connection. The text names the limit.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "there is no room in {whose} share of the {limit} connections to servers that `ulimit -n` \
     allows; try again shortly"
)]
pub struct NoConnection {
    whose: &'static str,
    limit: usize,
}

impl NoConnection {
    fn for_caller(limit: usize) -> Self {
        Self { whose: "the caller's", limit }
    }

    fn for_server(limit: usize) -> Self {
        Self { whose: "this server's", limit }
    }
}

impl From<NoConnection> for CallError {
    fn from(refusal: NoConnection) -> Self {
        Self::gateway(refusal.to_string()).with_kind(ErrorKind::NoConnection)
    }
}

/// A call's right to a connection, which counts against its caller and its server until dropped.
pub struct CallSlot {
    _of_caller: Charge,
    _of_server: Charge,
}

impl CallSlot {
    pub async fn take(
        capacity: &Capacity,
        caller: Holder,
        server: &Arc<str>,
    ) -> Result<Self, NoConnection> {
        let limit = capacity.outbound.limit();
        let caller = capacity.outbound.share(caller);
        let server = capacity.outbound_by_server.share(Holder::Server(server.clone()));
        // It takes both or neither, so that those who wait for one server hold up no other.
        wait_for_room(ROOM_TIMEOUT, || {
            let headroom = caller.held().div_ceil(CALLER_HEADROOM_DIVISOR);
            Ok(Self {
                _of_caller: caller.charge(1).map_err(|_| NoConnection::for_caller(limit))?,
                _of_server: charge_one(&server, headroom).ok_or(NoConnection::for_server(limit))?,
            })
        })
        .await
    }
}

/// A pool, as [`Sockets`] sees it.
pub trait KeepsIdle: Send + Sync {
    /// Closes the connections that it can do without.
    fn close_spare(&self);
}

/// Counts the sockets of all pools, by origin.
pub struct Sockets {
    open: Ledger,
    /// [`Capacity::outbound_by_server`].
    by_server: Ledger,
    pools: Mutex<Vec<Weak<dyn KeepsIdle>>>,
}

impl Sockets {
    pub fn new(capacity: &Capacity) -> Self {
        Self {
            open: Ledger::new(Resource::Outbound, capacity.outbound.limit()),
            by_server: capacity.outbound_by_server.clone(),
            pools: Mutex::default(),
        }
    }

    pub fn add_pool(&self, pool: Weak<dyn KeepsIdle>) {
        let mut pools = self.pools.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(pool);
    }

    /// Room for one socket that leads to `target`.
    pub async fn charge_socket(&self, target: &Uri) -> Result<Charge, NoConnection> {
        self.charge(origin_of(target), 1).await
    }

    /// The same, if both ends are in this process.
    pub async fn charge_socket_pair(&self, target: &Uri) -> Result<Charge, NoConnection> {
        self.charge(origin_of(target), 2).await
    }

    pub fn has_room(&self, holder: Holder, count: usize) -> bool {
        self.open.share(holder).charge(count).is_ok()
    }

    /// Room for descriptors that are about to be opened. Idle connections to any origin give way.
    pub async fn charge(&self, holder: Holder, count: usize) -> Result<Charge, NoConnection> {
        let share = self.open.share(holder);
        wait_for_room(ROOM_TIMEOUT, || {
            share.charge(count).map_err(|_| {
                for pool in self.pools.lock().iter().filter_map(Weak::upgrade) {
                    pool.close_spare();
                }
                NoConnection::for_server(self.open.limit())
            })
        })
        .await
    }

    /// Room for a stream of notifications, which belongs to no call and may never end. An origin's
    /// streams leave as much again for calls.
    pub async fn charge_stream(&self, target: &Uri) -> Result<Charge, NoConnection> {
        let origin = self.by_server.share(origin_of(target));
        let refusal = NoConnection::for_server(self.open.limit());
        wait_for_room(ROOM_TIMEOUT, || charge_one(&origin, origin.held()).ok_or(refusal)).await
    }
}

fn origin_of(target: &Uri) -> Holder {
    let authority = target.authority().map_or("", |authority| authority.as_str());
    // The slashes tell it from the name of any server.
    Holder::Server(format!("//{authority}").into())
}

/// Charges 1, but only if `headroom` more would fit too.
fn charge_one(share: &Share, headroom: usize) -> Option<Charge> {
    let mut charge = share.charge(1 + headroom).ok()?;
    charge.resize(1).ok()?;
    Some(charge)
}
