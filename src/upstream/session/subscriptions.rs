//! Keeping a connection subscribed to what its subscribers want, once for all of them.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::subscribers::Subscribers;
use crate::protocol::{Feature, Json, Method, Object};
use crate::util::Backoff;

/// How long a server gets to confirm a change of subscriptions.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);
/// The backoff for a `subscriptions/listen` that has ended.
const FIRST_RELISTEN_DELAY: Duration = Duration::from_millis(100);
const MAX_RELISTEN_DELAY: Duration = Duration::from_secs(4);

/// What one connection is subscribed to.
///
/// A legacy server is sent a request for each URI. A modern one gets a single long-running
/// `subscriptions/listen`, which also asks for changes of its lists.
#[derive(Default)]
pub struct SubscriptionSync {
    subscribed: BTreeSet<Arc<str>>,
    /// The task of the pending `subscriptions/listen`. Dropping it cancels the request.
    listener: Option<AbortOnDropHandle<ListenEnd>>,
}

enum ListenEnd {
    /// The server finished the request, or the transport failed.
    Interrupted,
    /// The server answered with an error, so a retry is pointless.
    Refused,
}

impl SubscriptionSync {
    /// Brings the server in line with `subscribers`, once.
    pub async fn sync(&mut self, subscribers: &Subscribers, connection: &Connection) {
        let wanted = subscribers.uris();
        if !connection.revision().is_modern() {
            for uri in wanted.difference(&self.subscribed) {
                change_subscription(connection, Method::Subscribe, uri).await;
            }
            for uri in self.subscribed.difference(&wanted) {
                change_subscription(connection, Method::Unsubscribe, uri).await;
            }
        } else if wanted != self.subscribed || self.listener.is_none() {
            // The new request is acknowledged before the old one is dropped, so no update is lost.
            self.listener = start_listener(connection, &wanted).await;
        }
        self.subscribed = wanted;
        subscribers.synced_uris.send_replace(self.subscribed.clone());
    }

    /// Syncs whenever the subscribers change or the `subscriptions/listen` is interrupted.
    pub async fn keep_in_sync(
        &mut self,
        subscribers: &Subscribers,
        connection: &Connection,
    ) -> Infallible {
        let settings = &connection.channel.state.settings;
        let mut backoff = Backoff::new(FIRST_RELISTEN_DELAY, MAX_RELISTEN_DELAY);
        loop {
            tokio::select! {
                () = subscribers.changed.notified() => self.sync(subscribers, connection).await,
                end = self.listener_ended() => {
                    self.listener = None;
                    if let ListenEnd::Interrupted = end {
                        let delay = backoff.next_delay();
                        tracing::debug!(server = &*settings.server, ?delay, "listening again");
                        sleep(delay).await;
                        self.sync(subscribers, connection).await;
                        // Notifications may have been missed in the meantime.
                        settings.events.lists_changed();
                    }
                }
            }
        }
    }

    async fn listener_ended(&mut self) -> ListenEnd {
        match &mut self.listener {
            Some(listener) => listener.await.unwrap_or(ListenEnd::Refused),
            None => pending().await,
        }
    }
}

async fn change_subscription(connection: &Connection, method: Method, uri: &str) {
    let request = connection.channel.own_request(method, Object::new().with("uri", uri));
    timeout(CONFIRM_TIMEOUT, request).await.ok();
}

/// Sends `subscriptions/listen` and waits for its acknowledgement. `None` if there is nothing to
/// listen for.
async fn start_listener(
    connection: &Connection,
    uris: &BTreeSet<Arc<str>>,
) -> Option<AbortOnDropHandle<ListenEnd>> {
    let filter = listen_filter(&connection.capabilities, uris);
    if filter.is_empty() {
        return None;
    }
    let params = Object::new().with("notifications", filter);
    let channel = connection.channel.clone();
    // Made before the request is sent, so that it cannot miss the acknowledgement.
    let acknowledged = connection.channel.state.listen_acknowledged.notified();
    let listener = AbortOnDropHandle::new(tokio::spawn(async move {
        let reply = channel.own_request(Method::Listen, params).await;
        // A request that has ended will not be acknowledged any more.
        channel.state.listen_acknowledged.notify_waiters();
        match reply {
            Ok(Err(_)) => ListenEnd::Refused,
            Ok(Ok(_)) | Err(_) => ListenEnd::Interrupted,
        }
    }));
    timeout(CONFIRM_TIMEOUT, acknowledged).await.ok();
    Some(listener)
}

/// Asks for the updates of `uris`, and for every list change that the server can announce.
fn listen_filter(capabilities: &Object, uris: &BTreeSet<Arc<str>>) -> Object {
    let mut filter = Object::new();
    for feature in Feature::ALL {
        let capability = capabilities.object(feature.capability());
        if capability.is_some_and(|capability| capability.is_true("listChanged")) {
            filter.set(feature.filter(), Json::TRUE);
        }
    }
    if !uris.is_empty() {
        filter.set("resourceSubscriptions", Json::of(uris));
    }
    filter
}
