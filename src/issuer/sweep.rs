//! Removing the grants that can never hold again.
//!
//! Any other is kept, even while the files do not bear it out: a dropped include and its revert must
//! cost nobody their sign-ins.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, timeout_at};

use super::service::Issuer;
use crate::config::Accounts;

const INTERVAL: Duration = Duration::from_hours(1);

impl Issuer {
    /// Looks after each reload, and every hour.
    pub async fn keep_removing_dead_grants(self: Arc<Self>) {
        let mut published = self.tables.subscribe();
        loop {
            let (generation, accounts) = {
                let table = self.tables.load();
                (table.generation, table.desired.accounts.clone())
            };
            self.remove_dead_grants(accounts).await;
            let deadline = Instant::now() + INTERVAL;
            while self.tables.load().generation == generation
                && timeout_at(deadline, published.changed()).await.is_ok()
            {}
        }
    }

    async fn remove_dead_grants(&self, accounts: Arc<Accounts>) {
        let now = Timestamp::now();
        let dead = self.grants().matching(|grant| {
            let terms = &grant.terms;
            let is_erased = terms.signed_in_by.unlisted().is_none()
                && accounts.is_erased(&terms.user, terms.account);
            grant.has_ended() || terms.expires <= now || is_erased
        });
        for grant in dead {
            if let Err(error) = self.grants().end(grant.terms.id).await {
                tracing::warn!("cannot remove a grant from the state folder: {error}");
                return;
            }
        }
    }
}
