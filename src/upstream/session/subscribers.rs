//! Who is subscribed to which of an instance's resources, and delivering updates to them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::protocol::{Object, meta};

/// Beyond this, a subscriber that reads slowly loses its oldest updates.
const MAX_QUEUED_UPDATES: usize = 256;

/// One subscriber's queue of unread updates, which all of its subscriptions share.
#[derive(Default)]
pub struct ResourceUpdates {
    queue: Mutex<VecDeque<(Arc<str>, Object)>>,
    arrived: Notify,
}

impl ResourceUpdates {
    fn push(&self, subscribed_uri: &Arc<str>, params: &Object) {
        let mut queue = self.queue.lock();
        if queue.len() == MAX_QUEUED_UPDATES {
            queue.pop_front();
        }
        queue.push_back((subscribed_uri.clone(), params.clone()));
        self.arrived.notify_one();
    }

    /// Waits for an update. Returns the URI that was subscribed to, and the update's parameters.
    pub async fn next(&self) -> (Arc<str>, Object) {
        loop {
            if let Some(update) = self.queue.lock().pop_front() {
                return update;
            }
            self.arrived.notified().await;
        }
    }
}

/// An instance's subscribers. They outlive its connections.
#[derive(Default)]
pub struct Subscribers {
    /// No list is empty.
    by_uri: Mutex<BTreeMap<Arc<str>, Vec<Arc<ResourceUpdates>>>>,
    /// Notified when the set of URIs may have changed.
    pub(super) changed: Notify,
    /// The URIs that the server has been asked to send updates for.
    pub(super) synced_uris: watch::Sender<BTreeSet<Arc<str>>>,
}

impl Subscribers {
    pub fn add(&self, uri: &Arc<str>, updates: &Arc<ResourceUpdates>) {
        self.by_uri.lock().entry(uri.clone()).or_default().push(updates.clone());
        self.changed.notify_one();
    }

    pub fn remove(&self, uri: &Arc<str>, updates: &Arc<ResourceUpdates>) {
        let mut by_uri = self.by_uri.lock();
        let Some(queues) = by_uri.get_mut(uri) else { return };
        if let Some(index) = queues.iter().position(|queue| Arc::ptr_eq(queue, updates)) {
            queues.swap_remove(index);
        }
        if queues.is_empty() {
            by_uri.remove(uri);
            self.changed.notify_one();
        }
    }

    pub(super) fn uris(&self) -> BTreeSet<Arc<str>> {
        self.by_uri.lock().keys().cloned().collect()
    }

    /// Follows the URIs that the server has been asked to send updates for.
    pub fn watch_synced_uris(&self) -> watch::Receiver<BTreeSet<Arc<str>>> {
        self.synced_uris.subscribe()
    }

    /// Queues a `notifications/resources/updated` for everyone whose subscription covers it.
    pub fn deliver(&self, params: Object) {
        // A copy, so that a queued update does not keep the transport's read buffer alive.
        let mut params = params.to_json().object().unwrap_or_default();
        remove_subscription_id(&mut params);
        let Some(updated_uri) = params.text("uri") else { return };
        for (subscribed_uri, queues) in &*self.by_uri.lock() {
            if covers(subscribed_uri, &updated_uri) {
                for queue in queues {
                    queue.push(subscribed_uri, &params);
                }
            }
        }
    }
}

/// The id names Remora's own `subscriptions/listen`, which means nothing to a client.
fn remove_subscription_id(params: &mut Object) {
    if let Some(mut meta) = params.remove("_meta").and_then(|meta| meta.object().ok()) {
        meta.remove(meta::SUBSCRIPTION);
        if !meta.is_empty() {
            params.set("_meta", meta);
        }
    }
}

/// An update may name the URI that was subscribed to, or something below it.
fn covers(subscribed_uri: &str, updated_uri: &str) -> bool {
    let Some(rest) = updated_uri.strip_prefix(subscribed_uri) else { return false };
    rest.is_empty() || subscribed_uri.ends_with('/') || rest.starts_with(['/', '#', '?'])
}
