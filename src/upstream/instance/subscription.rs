//! One subscriber's subscription to one resource.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::lease::Leases;
use crate::upstream::session::{ResourceUpdates, Subscribers};

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);

/// Ends when dropped. Until then its leases keep the instance running.
pub struct Subscription {
    leases: Leases,
    uri: Arc<str>,
    updates: Arc<ResourceUpdates>,
}

impl Subscription {
    pub(in crate::upstream) fn new(
        leases: Leases,
        uri: &Arc<str>,
        updates: &Arc<ResourceUpdates>,
    ) -> Self {
        let instance = leases.serving.instance();
        instance.events.subscribers.add(uri, updates);
        instance.wanted.notify_one();
        Self { leases, uri: uri.clone(), updates: updates.clone() }
    }

    fn subscribers(&self) -> &Subscribers {
        &self.leases.serving.instance().events.subscribers
    }

    /// Waits, for a bounded time, until the server has been asked for the resource's updates.
    pub fn confirmed(&self) -> impl Future<Output = ()> + use<> {
        let mut synced_uris = self.subscribers().watch_synced_uris();
        let uri = self.uri.clone();
        async move {
            timeout(CONFIRM_TIMEOUT, synced_uris.wait_for(|uris| uris.contains(&uri))).await.ok();
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.subscribers().remove(&self.uri, &self.updates);
    }
}
