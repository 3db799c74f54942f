//! Removing the approvals and marks that have expired, or whose account has been erased.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::dispatch::gateway::Gateway;
use crate::state::Approval;
use crate::telemetry::ApprovalEvent;

const INTERVAL: Duration = Duration::from_secs(10);

impl Gateway {
    /// Looks after each reload, and on a timer.
    pub async fn keep_sweeping_approvals(self: Arc<Self>) {
        let mut published = self.table.subscribe();
        while !self.closing.is_cancelled() {
            let generation = self.table.load().generation;
            if let Err(error) = self.sweep().await {
                tracing::debug!(
                    "cannot remove an approval or marks from the state folder: {error}"
                );
            }
            let reloaded = published.wait_for(|()| self.table.load().generation != generation);
            timeout(INTERVAL, reloaded).await.ok();
        }
    }

    async fn sweep(&self) -> io::Result<()> {
        for _ in self.approvals.remove_expired().await? {
            self.telemetry.count_approval(ApprovalEvent::Expired);
        }
        let accounts = self.table.load().desired.accounts.clone();
        let is_erased = |Approval { call, created, .. }: &Approval| {
            accounts.was_erased_since(call.user_name(), call.account, *created)
        };
        self.approvals.remove(is_erased).await?;
        self.marks
            .remove_dead(|user, number, time| accounts.was_erased_since(user, number, time))
            .await
    }
}
