//! What all requests share.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::questions::pending::PendingCalls;
use crate::capacity::Capacity;
use crate::policy::RateLimiter;
use crate::secret::Signer;
use crate::store::StateFolder;
use crate::table::TableHandle;
use crate::telemetry::Telemetry;

pub struct Gateway {
    pub table: Arc<TableHandle>,
    pub telemetry: Telemetry,
    pub capacity: Capacity,
    pub signer: Signer,
    /// The process is shutting down: streams end, and calls finish.
    pub closing: CancellationToken,
    /// By account. `None` is all anonymous callers together.
    pub(super) rate_limits: RateLimiter<Option<Arc<str>>>,
    /// The `requestState` values that have come back, by their hash. Each is let through once.
    pub(super) used_request_states: RateLimiter<u64>,
    pub(super) pending_calls: Arc<PendingCalls>,
}

impl Gateway {
    pub fn new(
        table: Arc<TableHandle>,
        telemetry: Telemetry,
        capacity: Capacity,
        state: &StateFolder,
    ) -> Arc<Self> {
        Arc::new(Self {
            table,
            telemetry,
            capacity,
            signer: Signer::new(state),
            closing: CancellationToken::new(),
            rate_limits: RateLimiter::default(),
            used_request_states: RateLimiter::default(),
            pending_calls: Arc::default(),
        })
    }

    /// Stops the instances that servers with `isolation: session` run for it.
    pub fn end_session(&self, session: u64) {
        let table = self.table.load();
        for upstream in table.groups.values().flat_map(|group| group.upstreams()) {
            upstream.end_session(session);
        }
    }
}
