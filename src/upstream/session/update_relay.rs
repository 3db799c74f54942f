//! Passing a server's `notifications/resources/updated` to its subscribers, at a bounded pace.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::subscribers::Subscribers;
use crate::protocol::{Json, Object, meta};
use crate::util::Allowance;

/// Of a larger update only the URI is passed on, and one with a larger URI is dropped.
const MAX_UPDATE_BYTES: usize = 8 << 10;
const COST_PER_UPDATE: Duration = Duration::from_millis(1);
const COST_PER_SUBSCRIBER: Duration = Duration::from_micros(50);
const BURST: Duration = Duration::from_secs(5);
const MAX_DEFERRED_BYTES: usize = 256 << 10;
/// What a deferred URI takes beside its text.
const BYTES_PER_URI: usize = 48;

/// In a flood, the updates of one URI merge into one, which is delivered when its turn comes.
pub struct UpdateRelay {
    server: Arc<str>,
    allowance: Mutex<Allowance>,
    deferred: Mutex<Deferred>,
    has_deferred: Notify,
}

#[derive(Default)]
struct Deferred {
    uris: BTreeSet<String>,
    bytes: usize,
}

impl UpdateRelay {
    pub fn new(server: Arc<str>) -> Self {
        Self {
            server,
            allowance: Mutex::new(Allowance::new(BURST)),
            deferred: Mutex::default(),
            has_deferred: Notify::new(),
        }
    }

    pub fn relay(&self, params: &Object, subscribers: &Subscribers) {
        let uri = params.get("uri").filter(|uri| uri.as_bytes().len() <= MAX_UPDATE_BYTES);
        let Some(uri) = uri.and_then(Json::as_str) else { return };
        if !subscribers.is_covered(&uri) {
            return;
        }
        let is_flood = self.allowance.lock().is_overdrawn();
        if is_flood {
            self.defer(&uri);
        } else if params.size_hint() > MAX_UPDATE_BYTES {
            self.deliver(&uri, &only_uri(&uri), subscribers);
        } else {
            self.deliver(&uri, &without_subscription_id(params.clone()), subscribers);
        }
    }

    pub async fn deliver_deferred(&self, subscribers: &Subscribers) -> Infallible {
        loop {
            self.has_deferred.notified().await;
            let Deferred { uris, .. } = std::mem::take(&mut *self.deferred.lock());
            for uri in uris {
                let overdraft = self.allowance.lock().overdraft();
                sleep(overdraft).await;
                self.deliver(&uri, &only_uri(&uri), subscribers);
            }
        }
    }

    fn defer(&self, uri: &str) {
        let mut deferred = self.deferred.lock();
        if deferred.bytes < MAX_DEFERRED_BYTES && deferred.uris.insert(uri.into()) {
            deferred.bytes += uri.len() + BYTES_PER_URI;
            self.has_deferred.notify_one();
        }
    }

    fn deliver(&self, uri: &str, params: &Object, subscribers: &Subscribers) {
        // `to_json` copies, so that a queued update does not keep the transport's buffer alive.
        let count = subscribers.deliver(&self.server, uri, &params.to_json());
        self.allowance.lock().spend(COST_PER_UPDATE + COST_PER_SUBSCRIBER * count as u32);
    }
}

fn only_uri(uri: &str) -> Object {
    Object::new().with("uri", uri)
}

/// The id names Remora's own `subscriptions/listen`, which means nothing to a client.
fn without_subscription_id(mut params: Object) -> Object {
    if let Some(mut meta) = params.remove("_meta").and_then(|meta| meta.object().ok()) {
        meta.remove(meta::SUBSCRIPTION);
        if !meta.is_empty() {
            params.set("_meta", meta);
        }
    }
    params
}
