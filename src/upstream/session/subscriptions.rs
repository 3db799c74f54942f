//! Keeping a connection subscribed to what its subscribers want, once for all of them.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::connection::Connection;
use super::listens::{ListenEnd, Listens};
use super::subscribers::{Changes, Confirmation, Subscribers};
use crate::protocol::{Method, Object, RpcError, clip};
use crate::util::Backoff;

/// How long a legacy server gets for the requests of one sync. The rest are tried again later.
const SYNC_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CONCURRENT_REQUESTS: usize = 16;
/// The backoff for a `subscriptions/listen` that has ended.
const FIRST_RELISTEN_DELAY: Duration = Duration::from_millis(100);
const MAX_RELISTEN_DELAY: Duration = Duration::from_secs(4);
/// One that has lasted longer than this resets that backoff.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// The backoff for subscriptions that have failed, and still have subscribers.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

/// What one connection is subscribed to.
///
/// A legacy server is sent a request for each URI. A modern one gets a long-running
/// `subscriptions/listen`, which also asks for changes of its lists.
#[derive(Default)]
pub struct SubscriptionSync {
    /// What a legacy server has accepted.
    subscribed: HashSet<Arc<str>>,
    listens: Listens,
    /// What the server has refused, or has not answered.
    failed: HashSet<Arc<str>>,
    /// That of the URIs which [`SubscriptionSync::mirror`] has last seen.
    mirrored_version: u64,
}

impl SubscriptionSync {
    /// Tells a new connection of all subscribers.
    pub async fn start(&mut self, subscribers: &Subscribers, connection: &Connection) {
        subscribers.start_over();
        self.sync(subscribers, connection).await;
    }

    /// Syncs whenever the subscribers change, a retry is due or a `subscriptions/listen` ends.
    pub async fn keep_in_sync(
        &mut self,
        subscribers: &Subscribers,
        connection: &Connection,
    ) -> Infallible {
        let settings = &connection.channel.state.settings;
        let mut relisten_backoff = Backoff::new(FIRST_RELISTEN_DELAY, MAX_RELISTEN_DELAY);
        let mut retry_backoff = Backoff::new(FIRST_RETRY_DELAY, MAX_RETRY_DELAY);
        let mut retry_at = None;
        loop {
            if self.failed.is_empty() {
                retry_at = None;
                retry_backoff.reset();
            } else if retry_at.is_none() {
                retry_at = Some(Instant::now() + retry_backoff.next_delay());
            }
            tokio::select! {
                () = subscribers.changed.notified() => self.sync(subscribers, connection).await,
                () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => {
                    retry_at = None;
                    subscribers.ask_again(self.failed.drain());
                    self.sync(subscribers, connection).await;
                }
                (listen, end) = self.listens.next_end() => {
                    if let ListenEnd::Refused(_) = end {
                        self.failed.extend(listen.wanted);
                        continue;
                    }
                    if listen.opened_at.elapsed() > STABLE_AFTER {
                        relisten_backoff.reset();
                    }
                    let delay = relisten_backoff.next_delay();
                    tracing::debug!(server = &*settings.server, ?delay, "listening again");
                    sleep(delay).await;
                    subscribers.ask_again(listen.wanted);
                    self.sync(subscribers, connection).await;
                    // Notifications may have been missed in the meantime.
                    settings.events.lists_changed();
                }
            }
        }
    }

    /// Subscribes a second legacy connection to the same URIs as the first, whose answers alone count.
    pub async fn mirror(&mut self, subscribers: &Subscribers, connection: &Connection) {
        let Some((added, version)) = subscribers.uris_since(self.mirrored_version) else { return };
        self.mirrored_version = version;
        self.failed.clear();
        let removed = self.subscribed.iter().filter(|&uri| !added.contains(uri)).cloned().collect();
        self.sync_legacy(Changes { added, removed }, &Subscribers::default(), connection).await;
    }

    async fn sync(&mut self, subscribers: &Subscribers, connection: &Connection) {
        let changes = subscribers.take_changes();
        for uri in changes.added.iter().chain(&changes.removed) {
            self.failed.remove(uri);
        }
        if !connection.revision().is_modern() {
            return self.sync_legacy(changes, subscribers, connection).await;
        }
        let refusals = self.listens.apply(&changes, connection).await;
        for uri in changes.added.into_iter().filter(|uri| !refusals.contains_key(uri)) {
            self.record(uri, Some(Ok(())), subscribers);
        }
        for (uri, error) in refusals {
            self.record(uri, Some(Err(error)), subscribers);
        }
    }

    async fn sync_legacy(
        &mut self,
        Changes { added, removed }: Changes,
        subscribers: &Subscribers,
        connection: &Connection,
    ) {
        let mut unsent = Vec::new();
        for uri in removed {
            if self.subscribed.remove(&uri) {
                unsent.push((Method::Unsubscribe, uri));
            }
        }
        for uri in added {
            if self.subscribed.contains(&uri) {
                subscribers.confirm(&uri, Ok(()));
            } else {
                unsent.push((Method::Subscribe, uri));
            }
        }
        let deadline = Instant::now() + SYNC_TIMEOUT;
        let mut requests = FuturesUnordered::new();
        loop {
            while requests.len() < MAX_CONCURRENT_REQUESTS
                && let Some((method, uri)) = unsent.pop()
            {
                requests.push(async move {
                    let answer = ask(connection, method.clone(), &uri, deadline).await;
                    (method, uri, answer)
                });
            }
            let Some((method, uri, answer)) = requests.next().await else { return };
            if method == Method::Subscribe {
                if answer == Some(Ok(())) {
                    self.subscribed.insert(uri.clone());
                }
                self.record(uri, answer, subscribers);
            }
        }
    }

    fn record(&mut self, uri: Arc<str>, answer: Confirmation, subscribers: &Subscribers) {
        if answer != Some(Ok(())) {
            self.failed.insert(uri.clone());
        }
        if let Some(answer) = answer {
            // Its `data` has not been searched for secrets.
            let answer = answer.map_err(|error| RpcError::new(error.code, clip(&error.message)));
            subscribers.confirm(&uri, answer);
        }
    }
}

async fn ask(
    connection: &Connection,
    method: Method,
    uri: &str,
    deadline: Instant,
) -> Confirmation {
    if Instant::now() >= deadline {
        return None;
    }
    let request = connection.channel.own_request(method, Object::new().with("uri", uri));
    match timeout_at(deadline, request).await.ok()? {
        Ok(outcome) => Some(outcome.map(drop)),
        // The next connection will ask again.
        Err(_) if connection.is_closed() => None,
        Err(error) => Some(Err(error.to_rpc_error())),
    }
}
