//! What all requests share.

use std::sync::{Arc, OnceLock};

use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;

use super::questions::pending::PendingCalls;
use super::results::store::KeptResults;
use super::tasks::live::LiveTasks;
use crate::capacity::{Capacity, Ledger, Resource};
use crate::config::Settings;
use crate::protocol::RpcError;
use crate::search::Search;
use crate::secret::Signer;
use crate::state::{Approvals, EndedSessions, Grants, Marks, RateCounters, State};
use crate::store::StateFolder;
use crate::table::{Principal, TableHandle};
use crate::telemetry::Telemetry;
use crate::upstream::Owner;

/// For all subscribers together.
const MAX_QUEUED_UPDATE_BYTES: usize = 16 << 20;
const MAX_UNANNOUNCED_APPROVALS: usize = 256;

type ConsoleUrl = Box<dyn Fn(&Settings) -> String + Send + Sync>;

pub struct Gateway {
    pub table: Arc<TableHandle>,
    pub telemetry: Telemetry,
    pub capacity: Capacity,
    pub signer: Signer,
    pub search: Arc<Search>,
    /// The process is shutting down: streams end, and calls finish.
    pub closing: CancellationToken,
    pub state: State,
    pub approvals: Approvals,
    pub grants: Grants,
    pub ended_sessions: EndedSessions,
    pub marks: Marks,
    /// The id of each new approval, for whoever tells the approvers.
    pub(super) new_approvals: broadcast::Sender<String>,
    /// Gives the base of an approval's link. A daemon sets it once it listens.
    pub console_url: OnceLock<ConsoleUrl>,
    /// Only a daemon has a console.
    pub(super) is_daemon: bool,
    /// By account. `None` is all anonymous callers together.
    pub(super) rate_limits: RateCounters,
    /// The `requestState` values that have come back, by their hash. Each is let through once.
    pub(super) used_request_states: RateCounters,
    pub(super) pending_calls: Arc<PendingCalls>,
    pub(super) live_tasks: LiveTasks,
    pub(super) kept_results: Arc<KeptResults>,
    /// The unread updates of resources. Servers decide how many those are, so they are not charged
    /// to the share that a subscriber's calls need.
    pub(super) queued_updates: Ledger,
}

impl Gateway {
    pub fn new(
        table: Arc<TableHandle>,
        telemetry: Telemetry,
        capacity: Capacity,
        search: Arc<Search>,
        folder: &StateFolder,
        state: State,
        is_daemon: bool,
    ) -> Arc<Self> {
        let kept_results = KeptResults::new(&capacity.memory);
        let watchers = table.clone();
        Arc::new(Self {
            table,
            telemetry,
            capacity,
            search,
            signer: Signer::new(folder),
            closing: CancellationToken::new(),
            approvals: Approvals::load(&state),
            grants: Grants::load(&state, move || watchers.publish(None)),
            ended_sessions: EndedSessions::load(&state),
            marks: Marks::load(&state),
            new_approvals: broadcast::Sender::new(MAX_UNANNOUNCED_APPROVALS),
            console_url: OnceLock::new(),
            is_daemon,
            rate_limits: RateCounters::new(&state, "rate"),
            used_request_states: RateCounters::new(&state, "answered"),
            state,
            pending_calls: Arc::default(),
            live_tasks: LiveTasks::default(),
            kept_results,
            queued_updates: Ledger::new(Resource::Memory, MAX_QUEUED_UPDATE_BYTES),
        })
    }

    /// It is not taken from a request, whose `Host` could send an approver to its caller's own page.
    pub(super) fn approval_url(&self, id: &str) -> String {
        let base = self.console_url.get().map(|url| url(&self.table.load().desired.settings));
        format!("{}/approvals/{id}", base.unwrap_or_default())
    }

    /// Fails if the caller is over their rate limit.
    pub(super) async fn count_call(&self, principal: &Principal) -> Result<(), RpcError> {
        let Some(rate) = principal.rate_limit else { return Ok(()) };
        let taken = self.rate_limits.take(principal.account_id.clone(), rate.calls, rate.per);
        taken.await.map_err(RpcError::rate_limited)
    }

    /// Stops the instances that servers with `isolation: session` run for the owner's session.
    pub fn end_session(&self, owner: &Owner) {
        let table = self.table.load();
        for upstream in
            table.groups.values().filter_map(|group| group.upstream(owner.user.as_deref()))
        {
            upstream.end_session(owner);
        }
    }
}
