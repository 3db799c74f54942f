//! Removing the records that have expired, or whose account has been erased.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::gateway::Gateway;
use crate::state::{GivenSecret, Owner, SignInRecord};
use crate::telemetry::ApprovalEvent;

const INTERVAL: Duration = Duration::from_secs(10);

impl Gateway {
    /// Looks after each reload, and on a timer.
    pub async fn keep_sweeping(self: Arc<Self>) {
        let mut published = self.table.subscribe();
        while !self.closing.is_cancelled() {
            let generation = self.table.load().generation;
            // A replica that is out of touch may have other accounts than the fleet.
            if self.state.is_recent()
                && let Err(error) = self.sweep().await
            {
                tracing::debug!("cannot remove a record that has ended: {error}");
            }
            let reloaded = published.wait_for(|()| self.table.load().generation != generation);
            timeout(INTERVAL, reloaded).await.ok();
        }
    }

    /// One kind's failure holds up no other.
    async fn sweep(&self) -> io::Result<()> {
        let accounts = self.table.load().desired.accounts.clone();
        let is_erased = |it: Owner| accounts.was_erased_since(it.user, it.account, it.since);
        let missed_approvals = self.approvals.sweep(&is_erased).await;
        for _ in 0..*missed_approvals.as_ref().unwrap_or(&0) {
            self.telemetry.count_approval(ApprovalEvent::Expired);
        }
        let outcomes = [
            missed_approvals.map(drop),
            self.grants.sweep(&is_erased).await,
            self.marks.sweep(&is_erased).await,
            self.ended_sessions.sweep().await,
            self.state.records::<GivenSecret>().sweep(&is_erased).await.map(drop),
            self.state.records::<SignInRecord>().sweep(&is_erased).await.map(drop),
        ];
        outcomes.into_iter().collect()
    }
}
