//! The resources whose updates one session or listen request wants.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

use super::caller::Caller;
use crate::policy::normalize_uri;
use crate::protocol::{Peer, RpcError};
use crate::upstream::{ResourceUpdates, Subscription, Upstream};

pub const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_URI: usize = 4096;
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Subscriptions {
    /// `None` while the server is down, or the caller may not read the resource.
    by_uri: Mutex<HashMap<Arc<str>, Option<ActiveSubscription>>>,
    pub(super) updates: Arc<ResourceUpdates>,
}

struct ActiveSubscription {
    upstream: Arc<Upstream>,
    /// Dropping it unsubscribes.
    _subscription: Subscription,
}

impl Subscriptions {
    /// Returns false, and adds nothing, if the caller may not read the resource.
    pub(super) async fn add(
        &self,
        caller: &Caller,
        peer: &Peer,
        uri: &str,
    ) -> Result<bool, RpcError> {
        let Some((_, uri)) = caller.readable_resource(uri) else { return Ok(false) };
        let uri: Arc<str> = uri.into();
        {
            let mut by_uri = self.by_uri.lock();
            if by_uri.len() >= MAX_SUBSCRIPTIONS || uri.len() > MAX_URI {
                return Err(RpcError::invalid_params(format!(
                    "At most {MAX_SUBSCRIPTIONS} subscriptions, of {MAX_URI} bytes each"
                )));
            }
            by_uri.entry(uri.clone()).or_default();
        }
        self.renew(caller, peer, &uri).await;
        Ok(true)
    }

    pub(super) fn remove(&self, uri: &str) {
        let normal = normalize_uri(uri);
        self.by_uri.lock().retain(|other, _| **other != *uri && **other != *normal);
    }

    /// Moves each subscription to the upstream that serves its URI in the caller's table.
    pub(super) async fn renew_all(&self, caller: &Caller, peer: &Peer) {
        let uris: Vec<_> = self.by_uri.lock().keys().cloned().collect();
        for uri in uris {
            // Boxed, so that an idle stream's future stays small.
            Box::pin(self.renew(caller, peer, &uri)).await;
        }
    }

    async fn renew(&self, caller: &Caller, peer: &Peer, uri: &Arc<str>) {
        let readable = caller.readable_resource(uri);
        let upstream = readable.and_then(|(group, _)| group.upstream(caller.user()).cloned());
        let Some(upstream) = upstream else { return self.deactivate(uri) };
        if self.is_active_on(uri, &upstream) {
            return;
        }
        let owner = caller.owner();
        let subscribed =
            timeout(SUBSCRIBE_TIMEOUT, upstream.subscribe(&owner, peer, uri, &self.updates)).await;
        let Ok(Ok(subscription)) = subscribed else { return self.deactivate(uri) };
        let confirmed = subscription.confirmed();
        match self.by_uri.lock().get_mut(uri) {
            Some(slot) => {
                *slot = Some(ActiveSubscription { upstream, _subscription: subscription })
            }
            // The client has unsubscribed meanwhile, so no confirmation will come.
            None => return,
        }
        confirmed.await;
    }

    fn is_active_on(&self, uri: &str, upstream: &Arc<Upstream>) -> bool {
        match self.by_uri.lock().get(uri) {
            Some(Some(active)) => Arc::ptr_eq(&active.upstream, upstream),
            _ => false,
        }
    }

    /// Unsubscribes upstream, but keeps the URI, so that a later table can renew it.
    fn deactivate(&self, uri: &str) {
        if let Some(slot) = self.by_uri.lock().get_mut(uri) {
            *slot = None;
        }
    }
}
