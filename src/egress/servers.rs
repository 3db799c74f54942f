//! Each server's list and refusals, which all its containers share, and which outlive them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use super::decision::{Cause, Destination};
use super::refusals::{EgressStatus, Refusals};
use crate::capacity::{Capacity, Holder, Ledger, Share};
use crate::config::EgressList;
use crate::outbound::{Outbound, Resolver};
use crate::util::Allowance;

/// So that one server's slow names leave threads for the others'.
const MAX_LOOKUPS_FOR_A_SERVER: usize = 8;
/// A server may fill a line of the log each second, after a burst.
const COST_PER_LOG_LINE: Duration = Duration::from_secs(1);
const LOG_BURST: Duration = Duration::from_secs(60);

pub struct Egress {
    memory: Ledger,
    outbound: Outbound,
    /// With threads of its own, so that containers' names cannot hold up those of other servers.
    resolver: Resolver,
    servers: Mutex<HashMap<Arc<str>, Arc<ServerEgress>>>,
}

pub struct ServerEgress {
    pub(super) server: Arc<str>,
    pub(super) list: watch::Sender<EgressList>,
    pub(super) memory: Share,
    pub(super) outbound: Outbound,
    pub(super) resolver: Resolver,
    pub(super) lookups: Semaphore,
    refusals: Mutex<Refusals>,
    log_allowance: Mutex<Allowance>,
}

impl Egress {
    pub fn new(capacity: &Capacity, outbound: &Outbound) -> Self {
        Self {
            memory: capacity.memory.clone(),
            outbound: outbound.clone(),
            resolver: Resolver::new(),
            servers: Mutex::default(),
        }
    }

    /// Applies the servers' lists to their running containers. A container whose server is not among
    /// them keeps its last list until it has stopped.
    pub fn set_lists(&self, lists: HashMap<&Arc<str>, &EgressList>) {
        let mut servers = self.servers.lock();
        servers.retain(|name, egress| lists.contains_key(name) || Arc::strong_count(egress) > 1);
        for (name, list) in lists {
            let egress = servers.entry(name.clone()).or_insert_with(|| self.new_server(name));
            if *egress.list.borrow() != *list {
                egress.list.send_replace(list.clone());
                egress.refusals.lock().forget_allowed(list);
            }
        }
    }

    /// A server that has left the files meanwhile gets one that allows nothing.
    pub fn of(&self, server: &Arc<str>) -> Arc<ServerEgress> {
        self.servers.lock().entry(server.clone()).or_insert_with(|| self.new_server(server)).clone()
    }

    pub fn status(&self, server: &str) -> Option<EgressStatus> {
        Some(self.servers.lock().get(server)?.refusals.lock().status())
    }

    fn new_server(&self, server: &Arc<str>) -> Arc<ServerEgress> {
        Arc::new(ServerEgress {
            server: server.clone(),
            list: watch::Sender::default(),
            memory: self.memory.share(Holder::Server(server.clone())),
            outbound: self.outbound.clone(),
            resolver: self.resolver.clone(),
            lookups: Semaphore::new(MAX_LOOKUPS_FOR_A_SERVER),
            refusals: Mutex::default(),
            log_allowance: Mutex::new(Allowance::new(LOG_BURST)),
        })
    }
}

impl ServerEgress {
    pub(super) fn refuse(&self, destination: Destination, cause: Cause) {
        let message = self.refusals.lock().add(destination, cause);
        if let Some(message) = message {
            self.warn(&message);
        }
    }

    pub(super) fn warn(&self, message: &str) {
        let mut allowance = self.log_allowance.lock();
        if !allowance.is_overdrawn() {
            allowance.spend(COST_PER_LOG_LINE);
            tracing::warn!(server = &*self.server, "{message}");
        }
    }
}
