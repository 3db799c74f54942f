//! The ledgers of one gateway.

use serde::Serialize;

use super::descriptors::Descriptors;
use super::ledger::{Ledger, Resource};

/// Clones share everything.
#[derive(Clone)]
pub struct Capacity {
    /// In bytes. A reload sets its limit to `limits.memory`.
    pub memory: Ledger,
    /// Clients' connections.
    pub inbound: Ledger,
    /// The descriptors that callers' requests keep open towards servers and backends.
    pub outbound: Ledger,
    /// The calls and open streams of each server, so that one that hangs leaves room for others.
    /// The last eighth of the sockets is left for what else is sent, such as health checks.
    pub outbound_by_server: Ledger,
}

impl Capacity {
    /// Also raises the limit on open files, so make it before any server is started.
    pub fn new(memory: usize) -> Self {
        let Descriptors { inbound, outbound } = Descriptors::claim();
        Self {
            memory: Ledger::new(Resource::Memory, memory),
            inbound: Ledger::new(Resource::Inbound, inbound),
            outbound: Ledger::new(Resource::Outbound, outbound),
            outbound_by_server: Ledger::new(Resource::Outbound, outbound / 8 * 7),
        }
    }

    pub fn status(&self) -> CapacityStatus {
        let usage = |ledger: &Ledger| Usage { used: ledger.used(), limit: ledger.limit() };
        CapacityStatus {
            memory: usage(&self.memory),
            inbound: usage(&self.inbound),
            outbound: usage(&self.outbound),
        }
    }
}

/// A part of `/api/status`.
#[derive(Serialize)]
pub struct CapacityStatus {
    memory: Usage,
    inbound: Usage,
    outbound: Usage,
}

#[derive(Serialize)]
struct Usage {
    used: usize,
    limit: usize,
}
