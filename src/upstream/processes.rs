//! The processes that run for users, of all servers together, which share the descriptors.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::eviction::{Activity, Candidate, Claim};
use crate::capacity::Holder;

/// One server's instances, as far as they are users' processes.
pub trait RunsProcesses: Send + Sync {
    fn processes(self: Arc<Self>) -> Vec<UserProcess>;
}

pub struct UserProcess {
    pub holder: Holder,
    pub activity: Activity,
    pub last_used: Instant,
    /// Has it stop. The token is cancelled once it has.
    pub evict: Box<dyn FnOnce() -> CancellationToken>,
}

#[derive(Default)]
pub struct UserProcesses {
    servers: Mutex<Vec<Weak<dyn RunsProcesses>>>,
}

impl UserProcesses {
    pub(super) fn add_server(&self, server: Weak<dyn RunsProcesses>) {
        let mut servers = self.servers.lock();
        // Only when the list is about to grow, so that each server pays a constant part of this.
        if servers.len() == servers.capacity() {
            servers.retain(|server| server.strong_count() > 0);
        }
        servers.push(server);
    }

    /// Stops a process of any server to make room for one of `claimant`'s, by the rules that hold
    /// within a server. The token is cancelled once it has stopped.
    pub(super) fn evict_for(&self, claimant: &Holder) -> Option<CancellationToken> {
        let servers: Vec<_> = self.servers.lock().iter().filter_map(Weak::upgrade).collect();
        let processes: Vec<_> = servers.into_iter().flat_map(RunsProcesses::processes).collect();
        let mut counts = HashMap::<Holder, usize>::new();
        for process in &processes {
            *counts.entry(process.holder.clone()).or_default() += 1;
        }
        let held_by = |holder: &Holder| counts.get(holder).copied().unwrap_or_default();
        let claim = Claim { held: held_by(claimant), limit: processes.len(), may_overlap: false };
        let candidates = processes.into_iter().map(|process| {
            let UserProcess { holder, activity, last_used, evict } = process;
            let is_own = holder == *claimant;
            (Candidate { activity, last_used, held: held_by(&holder), is_own }, evict)
        });
        claim.choose(candidates).map(|evict| evict())
    }
}
