//! The resources whose updates one session or listen request wants.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, timeout_at};

use super::caller::Caller;
use super::gateway::Gateway;
use crate::capacity::Charge;
use crate::policy::normalize_uri;
use crate::protocol::{CallError, Culprit, Peer, RpcError, apps};
use crate::table::Target;
use crate::upstream::{Purpose, ResourceUpdates, Subscriber, Subscription, Upstream};

pub const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_URI: usize = 4096;
/// What a subscription takes here and in its instance, beside the copies of its URI.
const BYTES_PER_SUBSCRIPTION: usize = 1024;
/// For all URIs of one request, or of one renewal.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Subscriptions {
    by_uri: Mutex<HashMap<Arc<str>, Wanted>>,
    pub(super) updates: Arc<ResourceUpdates>,
}

struct Wanted {
    /// `None` while the server is down or has no instance for the caller, or they may not read it.
    active: Option<ActiveSubscription>,
    _charge: Charge,
}

struct ActiveSubscription {
    upstream: Arc<Upstream>,
    /// Dropping it unsubscribes.
    subscription: Subscription,
}

/// One turn at making a caller's subscriptions.
pub(super) struct Subscribing<'a> {
    subscriptions: &'a Subscriptions,
    gateway: &'a Gateway,
    caller: &'a Caller,
    peer: &'a Peer,
    subscriber: Subscriber,
    deadline: Instant,
}

impl Subscriptions {
    pub(super) fn subscribing<'a>(
        &'a self,
        gateway: &'a Gateway,
        caller: &'a Caller,
        peer: &'a Peer,
    ) -> Subscribing<'a> {
        let share = gateway.queued_updates.share(caller.principal.holder());
        let subscriber = Subscriber { updates: self.updates.clone(), share };
        let deadline = Instant::now() + SUBSCRIBE_TIMEOUT;
        Subscribing { subscriptions: self, gateway, caller, peer, subscriber, deadline }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_uri.lock().is_empty()
    }

    pub(super) fn has_lost_any(&self) -> bool {
        self.by_uri.lock().values().any(|wanted| wanted.working().is_none())
    }

    pub(super) fn contains(&self, uri: &str) -> bool {
        self.by_uri.lock().contains_key(uri)
    }

    pub(super) fn remove(&self, uri: &str) {
        let normal = normalize_uri(uri);
        let mut by_uri = self.by_uri.lock();
        by_uri.remove(uri);
        by_uri.remove(&*normal);
    }

    fn is_active_on(&self, uri: &str, upstream: &Arc<Upstream>) -> bool {
        let by_uri = self.by_uri.lock();
        let active = by_uri.get(uri).and_then(Wanted::working);
        active.is_some_and(|active| Arc::ptr_eq(&active.upstream, upstream))
    }

    /// With `None` the URI is kept, so that it can be renewed later.
    fn set_active(&self, uri: &str, active: Option<ActiveSubscription>) {
        // The client may have unsubscribed meanwhile.
        if let Some(wanted) = self.by_uri.lock().get_mut(uri) {
            wanted.active = active;
        }
    }
}

impl Wanted {
    fn working(&self) -> Option<&ActiveSubscription> {
        self.active.as_ref().filter(|active| !active.subscription.is_lost())
    }
}

impl Subscribing<'_> {
    /// Returns the URI that the server is asked for. `None` if the caller may not read it.
    pub async fn add(&self, uri: &str) -> Result<Option<Arc<str>>, RpcError> {
        let over_limit = || {
            RpcError::invalid_params(format!(
                "At most {MAX_SUBSCRIPTIONS} subscriptions, of {MAX_URI} bytes each"
            ))
        };
        if uri.len() > MAX_URI {
            return Err(over_limit());
        }
        consume_budget().await;
        let Some((group, uri)) = self.caller.readable_resource(uri) else { return Ok(None) };
        // Updates are routed by the server's own URI, which for a page may lead to another server.
        let routed_to = self.caller.readable_resource(&uri);
        if apps::is_page(&uri) && routed_to.is_none_or(|(other, _)| other.name != group.name) {
            return Ok(None);
        }
        if self.gateway.is_guarded(self.caller, Target::Resource { group: &group, uri: &uri }).await
        {
            return Ok(None);
        }
        let uri: Arc<str> = uri.into();
        {
            let mut by_uri = self.subscriptions.by_uri.lock();
            let is_full = by_uri.len() >= MAX_SUBSCRIPTIONS;
            if let Entry::Vacant(entry) = by_uri.entry(uri.clone()) {
                if is_full {
                    return Err(over_limit());
                }
                let charge = self.peer.memory.charge(BYTES_PER_SUBSCRIPTION + 2 * uri.len())?;
                entry.insert(Wanted { active: None, _charge: charge });
            }
        }
        match self.activate(&uri, Purpose::Subscription).await {
            // Unlike a server that is down, a limit is the caller's to know of.
            Err(error) if error.culprit == Culprit::Gateway => {
                self.subscriptions.by_uri.lock().remove(&uri);
                Err(error.to_rpc_error())
            }
            _ => Ok(Some(uri)),
        }
    }

    /// Waits for the server's answer to a URI that `add` has returned, and removes one that it
    /// refuses. One that it is slow to answer stays, since it will be asked again.
    pub async fn confirm(&self, uri: &str) -> Result<(), RpcError> {
        let by_uri = &self.subscriptions.by_uri;
        let confirmed = match by_uri.lock().get(uri).and_then(Wanted::working) {
            Some(active) => active.subscription.confirmed(),
            None => return Ok(()),
        };
        let answer = timeout_at(self.deadline, confirmed).await.unwrap_or(Ok(()));
        if answer.is_err() {
            by_uri.lock().remove(uri);
        }
        answer
    }

    /// Makes again the subscriptions that are not working. In a new table, it also moves each to
    /// the upstream that serves its URI there.
    pub async fn renew_all(&self, is_new_table: bool) {
        let mut uris = Vec::new();
        for (uri, wanted) in &*self.subscriptions.by_uri.lock() {
            if is_new_table || wanted.working().is_none() {
                uris.push(uri.clone());
            }
        }
        for uri in uris {
            consume_budget().await;
            self.activate(&uri, Purpose::Renewal).await.ok();
        }
    }

    async fn activate(&self, uri: &Arc<str>, purpose: Purpose) -> Result<(), CallError> {
        let Self { subscriptions, caller, peer, subscriber, deadline, .. } = self;
        let readable = caller.readable_resource(uri);
        let upstream = readable.and_then(|(group, _)| group.upstream(caller.user()).cloned());
        if upstream.as_ref().is_some_and(|upstream| subscriptions.is_active_on(uri, upstream)) {
            return Ok(());
        }
        subscriptions.set_active(uri, None);
        let Some(upstream) = upstream else { return Ok(()) };
        let owner = caller.owner();
        let subscribing = upstream.subscribe(&owner, peer, purpose, uri, subscriber);
        if let Ok(subscribed) = timeout_at(*deadline, subscribing).await {
            let active = ActiveSubscription { upstream, subscription: subscribed? };
            subscriptions.set_active(uri, Some(active));
        }
        Ok(())
    }
}
