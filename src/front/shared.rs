//! What all transports share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::TaskTracker;

use super::in_flight::InFlight;
use super::session::format_id;
use super::session_store::SessionStore;
use crate::capacity::Share;
use crate::dispatch::{Caller, Gateway};
use crate::protocol::RpcError;
use crate::table::Principal;
use crate::telemetry::{RequestArrival, RequestFailure, RequestStatus};
use crate::upstream::Owner;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub struct Front {
    pub gateway: Arc<Gateway>,
    pub sessions: SessionStore,
    pub in_flight: InFlight,
    /// The calls whose legacy clients have disconnected, which run on.
    pub detached_calls: TaskTracker,
}

impl Front {
    pub fn new(gateway: Arc<Gateway>) -> Arc<Self> {
        Arc::new(Self {
            gateway,
            sessions: SessionStore::default(),
            in_flight: InFlight::default(),
            detached_calls: TaskTracker::new(),
        })
    }

    pub fn memory_of(&self, caller: &Caller) -> Share {
        self.gateway.capacity.memory.share(caller.principal.holder())
    }

    /// Runs until the gateway closes.
    pub async fn expire_idle_sessions(self: Arc<Self>) {
        let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
        while self.gateway.closing.run_until_cancelled(sweeps.tick()).await.is_some() {
            self.sessions.expire_idle();
        }
    }

    /// Closes a session's stream, cancels its calls, and stops the instances that run for it alone.
    pub fn end_session(&self, owner: Owner, id: u64, reason: &'static str) {
        tracing::debug!(session = format_id(id), reason, "session ended");
        self.sessions.end(owner.holder(), id);
        self.in_flight.cancel_all(id);
        self.gateway.end_session(&Owner { session: Some(id), ..owner });
    }

    /// Adds a request to the request log that was refused before its method was known.
    pub fn record_refusal(
        &self,
        principal: Option<&Principal>,
        address: Option<SocketAddr>,
        status: RequestStatus,
        error: &RpcError,
    ) {
        let recorder = self.gateway.telemetry.start_recording(RequestArrival {
            account_id: principal.and_then(|principal| principal.account_id.as_ref()),
            key: principal.and_then(|principal| principal.key.as_ref()),
            client_address: address,
            ..RequestArrival::default()
        });
        recorder.finish(
            status,
            Some(RequestFailure { code: Some(error.code), message: &error.message }),
        );
    }
}
