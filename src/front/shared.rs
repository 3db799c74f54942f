//! What all transports share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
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
const MAX_QUEUED_ENDS: usize = 4096;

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

    /// Expires idle sessions, and ends those that have ended on another replica. Runs until the
    /// gateway closes.
    pub async fn keep_sessions(self: Arc<Self>) {
        let (sender, mut ended) = mpsc::channel(MAX_QUEUED_ENDS);
        self.gateway.ended_sessions.observe(move |user, id| {
            // One that is missed is refused all the same, and only keeps its stream.
            sender.try_send((user.map(Arc::<str>::from), id)).ok();
        });
        let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
        loop {
            tokio::select! {
                () = self.gateway.closing.cancelled() => return,
                _ = sweeps.tick() => self.sessions.expire_idle(),
                Some((user, id)) = ended.recv() => self.follow_end(user, id),
            }
        }
    }

    fn follow_end(&self, user: Option<Arc<str>>, id: u64) {
        // An error means that it has ended here.
        if self.sessions.touch(id).is_ok() {
            let desired = self.gateway.table.load().desired.clone();
            let account = user.as_ref().map(|user| desired.accounts.of(user)).unwrap_or_default();
            self.end_session(
                Owner { user, account, session: None },
                id,
                "it ended on another replica",
            );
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
