//! Holding an instance for a call or a subscription, and waiting for its connection.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::handle::{Instance, Purpose};
use super::status::Phase;
use crate::protocol::CallError;
use crate::upstream::session::Connection;

/// A call waits for a restart that is due within this time, and otherwise fails at once.
const MAX_WAIT_FOR_RESTART: Duration = Duration::from_secs(3);

/// While an instance has a lease, it is not stopped for being idle.
pub struct Lease {
    instance: Arc<Instance>,
    purpose: Purpose,
}

/// The leases that one call or subscription needs.
pub struct Leases {
    /// Keeps the primary running, if `serving` is a tenant's session on an HTTP server.
    pub(super) primary: Option<Lease>,
    /// On the instance that gets the requests.
    pub serving: Lease,
}

impl Leases {
    /// Whether `serving` is a legacy session with a server that is modern too.
    pub fn has_modern_alternative(&self) -> bool {
        let connection = |lease: &Lease| lease.instance.status.borrow().open_connection();
        self.primary.as_ref().and_then(connection).is_some_and(|own| own.revision().is_modern())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.instance.lease_ended(self.purpose);
    }
}

impl Lease {
    pub(super) fn new(instance: &Arc<Instance>, purpose: Purpose) -> Self {
        instance.lease_taken(purpose);
        tracing::debug!(server = instance.server(), %instance, "leased an instance");
        Self { instance: instance.clone(), purpose }
    }

    pub(super) fn instance(&self) -> &Instance {
        &self.instance
    }

    /// The instance's connection, once it has one. It is started if need be.
    pub async fn connection(&self) -> Result<Arc<Connection>, CallError> {
        if let Some(connection) = self.instance.status.borrow().open_connection() {
            return Ok(connection);
        }
        // Boxed, so that the rare wait does not enlarge every call's future.
        Box::pin(self.wait_for_connection()).await
    }

    async fn wait_for_connection(&self) -> Result<Arc<Connection>, CallError> {
        let instance = &self.instance;
        tracing::debug!(server = instance.server(), %instance, "a call waits for the instance");
        let mut changes = instance.status.subscribe();
        let failed_starts_before = changes.borrow().failed_starts;
        loop {
            {
                let status = changes.borrow_and_update();
                if let Some(connection) = status.open_connection() {
                    return Ok(connection);
                }
                match status.phase {
                    Phase::Stopped => return Err(CallError::unsent("it has been stopped")),
                    Phase::NeedsLogin => return Err(status.unsent_error()),
                    _ if status.failed_starts > failed_starts_before => {
                        return Err(status.unsent_error());
                    }
                    Phase::Failed { earliest_retry }
                        if earliest_retry > Instant::now() + MAX_WAIT_FOR_RESTART =>
                    {
                        return Err(status.unsent_error());
                    }
                    Phase::Asleep | Phase::Failed { .. } => instance.wanted.notify_one(),
                    Phase::Ready(_) | Phase::Starting => {}
                }
            }
            changes.changed().await.ok();
        }
    }
}
