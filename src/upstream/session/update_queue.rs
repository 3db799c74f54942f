//! The updates of resources that one subscriber has yet to read.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::capacity::{Charge, Share};
use crate::protocol::{Json, Object};

/// Beyond this from one server, a subscriber that reads slowly loses its oldest updates.
const MAX_QUEUED_BYTES: usize = 256 << 10;
/// What a queued update takes beside its JSON.
const BYTES_PER_UPDATE: usize = 128;

/// All of one subscriber's subscriptions share it.
#[derive(Default)]
pub struct ResourceUpdates {
    /// Servers take turns, so that one cannot push out another's updates. No queue is empty.
    by_server: Mutex<VecDeque<ServerQueue>>,
    arrived: Notify,
}

struct ServerQueue {
    server: Arc<str>,
    updates: VecDeque<Update>,
    /// The sum of their sizes.
    charge: Charge,
}

#[derive(Clone)]
pub(super) struct Update {
    pub subscribed_uri: Arc<str>,
    pub params: Json,
}

/// Where one subscription's updates go.
#[derive(Clone)]
pub struct Subscriber {
    pub updates: Arc<ResourceUpdates>,
    /// What they are charged to while they wait.
    pub share: Share,
}

impl Update {
    fn size(&self) -> usize {
        self.params.as_bytes().len() + BYTES_PER_UPDATE
    }
}

impl ServerQueue {
    /// The newest update is always kept.
    fn push(&mut self, update: Update) {
        let size = update.size();
        while self.charge.amount() + size > MAX_QUEUED_BYTES || self.charge.grow(size).is_err() {
            if self.pop().is_none() {
                self.charge.grow_regardless(size);
                break;
            }
        }
        self.updates.push_back(update);
    }

    fn pop(&mut self) -> Option<Update> {
        let update = self.updates.pop_front()?;
        self.charge.resize(self.charge.amount() - update.size()).ok();
        Some(update)
    }
}

impl Subscriber {
    pub(super) fn push(&self, server: &Arc<str>, update: Update) {
        let mut by_server = self.updates.by_server.lock();
        let index = by_server.iter().position(|queue| queue.server == *server);
        let index = index.unwrap_or_else(|| {
            let (server, charge) = (server.clone(), self.share.empty_charge());
            by_server.push_back(ServerQueue { server, updates: VecDeque::new(), charge });
            by_server.len() - 1
        });
        by_server[index].push(update);
        self.updates.arrived.notify_one();
    }
}

impl ResourceUpdates {
    /// Waits for an update. Returns the URI that was subscribed to, and the update's parameters.
    pub async fn next(&self) -> (Arc<str>, Object) {
        loop {
            if let Some(Update { subscribed_uri, params }) = self.pop() {
                return (subscribed_uri, params.object().unwrap_or_default());
            }
            self.arrived.notified().await;
        }
    }

    pub(super) fn pop(&self) -> Option<Update> {
        let mut by_server = self.by_server.lock();
        let mut queue = by_server.pop_front()?;
        let update = queue.pop();
        if !queue.updates.is_empty() {
            by_server.push_back(queue);
        }
        update
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capacity::{Holder, Ledger, Resource};

    #[test]
    fn a_flood_stays_within_its_bounds_and_pushes_out_no_other_servers_update() {
        for limit in [MAX_QUEUED_BYTES / 4, MAX_QUEUED_BYTES * 4] {
            let ledger = Ledger::new(Resource::Memory, limit);
            let share = ledger.share(Holder::Caller(None));
            let subscriber = Subscriber { updates: Arc::default(), share };
            let push = |server: &str, number: u64| {
                let update = Update { subscribed_uri: server.into(), params: number.into() };
                subscriber.push(&server.into(), update);
            };
            for number in 0..10_000 {
                push("loud", number);
                if number == 5000 {
                    push("quiet", number);
                }
            }
            assert!(ledger.used() <= limit.min(MAX_QUEUED_BYTES + 2 * BYTES_PER_UPDATE));

            let read: Vec<_> = std::iter::from_fn(|| subscriber.updates.pop()).collect();
            assert_eq!(&*read[1].subscribed_uri, "quiet");
            assert_eq!(read.last().unwrap().params, 9999.into());
            assert_eq!(ledger.used(), 0);
        }
    }
}
