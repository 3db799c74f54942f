//! The `subscriptions/listen` requests that are kept open on a modern server.
//!
//! A request cannot be changed, only replaced by one that names all of its URIs again. So that
//! this stays cheap, many URIs are spread over several requests, each about twice the size of the
//! next, and a change replaces only the small ones.

use std::collections::{BTreeSet, HashMap};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::subscribers::Changes;
use crate::capacity::offloadable;
use crate::protocol::{Feature, Json, Method, Object, RpcError, clip, code};

pub const ACKNOWLEDGE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long is spent on finding out which of several URIs a server refuses.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(5);
/// A request with up to this many URIs is replaced at every change.
const FEW_URIS: usize = 64;

#[derive(Default)]
pub struct Listens(Vec<Listen>);

pub struct Listen {
    pub wanted: BTreeSet<Arc<str>>,
    /// The URIs that it names, and that have lost their subscribers since.
    unwanted: BTreeSet<Arc<str>>,
    /// One of the requests also asks for changes of the server's lists.
    has_lists: bool,
    pub opened_at: Instant,
    /// Dropping it cancels the request. `None` if that was interrupted before it was acknowledged.
    task: Option<AbortOnDropHandle<ListenEnd>>,
}

/// The URIs that a server has refused, and why.
pub type Refusals = HashMap<Arc<str>, RpcError>;

pub enum ListenEnd {
    /// The server finished the request, or the transport failed.
    Interrupted,
    Refused(RpcError),
}

impl Listens {
    /// If the server refuses, the requests that are open stay so.
    pub async fn apply(&mut self, changes: &Changes, connection: &Connection) -> Refusals {
        let new_uris = self.note(changes);
        let mut uris = new_uris.clone();
        let has_new_uris = !uris.is_empty();
        self.0.sort_by_key(Listen::size);
        let mut is_kept = Vec::new();
        let mut needs_lists = true;
        for listen in &self.0 {
            let is_small = listen.size() <= FEW_URIS.max(uris.len());
            let is_replaced = (is_small && (has_new_uris || !listen.unwanted.is_empty()))
                || listen.unwanted.len() > listen.wanted.len();
            if is_replaced {
                uris.extend(listen.wanted.iter().cloned());
            } else if listen.has_lists {
                needs_lists = false;
            }
            is_kept.push(!is_replaced);
        }
        // The new request is acknowledged before the old ones are dropped, so no update is lost.
        let mut refusals = Refusals::new();
        match Listen::open(connection, uris, needs_lists, &mut refusals).await {
            Ok(opened) => {
                let mut is_kept = is_kept.into_iter();
                self.0.retain(|_| is_kept.next() == Some(true));
                self.0.extend(opened);
            }
            Err(_) => self.open_apart(new_uris, connection, &mut refusals).await,
        }
        refusals
    }

    /// A server refuses a whole request for one URI, which must not cost the others theirs. So they
    /// are asked for in halves, until those that it refuses stand alone.
    async fn open_apart(
        &mut self,
        uris: BTreeSet<Arc<str>>,
        connection: &Connection,
        refusals: &mut Refusals,
    ) {
        let deadline = Instant::now() + SEARCH_TIMEOUT;
        // The empty one comes last, and asks for changes of the lists if no other has.
        let mut parts = vec![BTreeSet::new(), uris];
        while let Some(mut part) = parts.pop() {
            let needs_lists = !self.0.iter().any(|listen| listen.has_lists);
            let error = match Listen::open(connection, part.clone(), needs_lists, refusals).await {
                Ok(opened) => {
                    self.0.extend(opened);
                    continue;
                }
                Err(error) => error,
            };
            match part.iter().nth(part.len() / 2).cloned() {
                Some(middle) if part.len() > 1 && Instant::now() < deadline => {
                    parts.push(part.split_off(&middle));
                    parts.push(part);
                }
                _ => {
                    // Cut, because each URI gets a copy.
                    let error = RpcError::new(error.code, clip(&error.message));
                    refusals.extend(part.into_iter().map(|uri| (uri, error.clone())));
                }
            }
        }
    }

    /// Records the changes in the open requests, and returns the added URIs that none of them names.
    fn note(&mut self, changes: &Changes) -> BTreeSet<Arc<str>> {
        let mut new_uris = changes.added.clone();
        for listen in &mut self.0 {
            for uri in &changes.removed {
                listen.unwanted.extend(listen.wanted.take(uri));
            }
            for uri in &changes.added {
                listen.wanted.extend(listen.unwanted.take(uri));
            }
            new_uris.retain(|uri| !listen.wanted.contains(uri));
        }
        new_uris
    }

    /// Waits until a request ends, and removes it.
    pub async fn next_end(&mut self) -> (Listen, ListenEnd) {
        poll_fn(|cx| {
            for index in 0..self.0.len() {
                let end = match self.0[index].task.as_mut().map(|task| task.poll_unpin(cx)) {
                    Some(Poll::Pending) => continue,
                    Some(Poll::Ready(Ok(end))) => end,
                    Some(Poll::Ready(Err(_))) | None => ListenEnd::Interrupted,
                };
                return Poll::Ready((self.0.remove(index), end));
            }
            Poll::Pending
        })
        .await
    }
}

impl Listen {
    fn size(&self) -> usize {
        self.wanted.len() + self.unwanted.len()
    }

    /// Sends the request and waits for its acknowledgement. `None` if it would ask for nothing.
    ///
    /// The URIs that the acknowledgement leaves out are added to `refusals`.
    async fn open(
        connection: &Connection,
        mut wanted: BTreeSet<Arc<str>>,
        has_lists: bool,
        refusals: &mut Refusals,
    ) -> Result<Option<Self>, RpcError> {
        let mut filter =
            if has_lists { list_filter(&connection.capabilities) } else { Object::new() };
        if !wanted.is_empty() {
            filter.set("resourceSubscriptions", Json::of(&wanted));
        }
        if filter.is_empty() {
            return Ok(None);
        }
        let params = Object::new().with("notifications", filter);
        let channel = connection.channel.clone();
        let _opening = connection.opening_listen.lock().await;
        let honoured_filter = &connection.channel.state.honoured_filter;
        honoured_filter.lock().take();
        // Made before the request is sent, so that it cannot miss the acknowledgement.
        let acknowledged = connection.channel.state.listen_acknowledged.notified();
        let mut task = AbortOnDropHandle::new(tokio::spawn(offloadable(async move {
            match channel.own_request(Method::Listen, params).await {
                Ok(Err(error)) => ListenEnd::Refused(error),
                Ok(Ok(_)) | Err(_) => ListenEnd::Interrupted,
            }
        })));
        let task = tokio::select! {
            _ = timeout(ACKNOWLEDGE_TIMEOUT, acknowledged) => Some(task),
            end = &mut task => match end {
                Ok(ListenEnd::Refused(error)) => return Err(error),
                Ok(ListenEnd::Interrupted) | Err(_) => None,
            },
        };
        if let Some(filter) = honoured_filter.lock().take() {
            for uri in take_unhonoured(&mut wanted, &filter) {
                refusals.insert(uri, RpcError::new(code::INTERNAL, "it does not watch that"));
            }
        }
        let unwanted = BTreeSet::new();
        Ok(Some(Self { wanted, unwanted, has_lists, opened_at: Instant::now(), task }))
    }
}

/// Removes and returns the URIs that an acknowledgement's filter does not name.
fn take_unhonoured(wanted: &mut BTreeSet<Arc<str>>, filter: &Object) -> BTreeSet<Arc<str>> {
    let mut unhonoured = std::mem::take(wanted);
    let named = filter.get("resourceSubscriptions").and_then(Json::items).unwrap_or_default();
    for uri in named.take(unhonoured.len()) {
        wanted.extend(uri.as_str().and_then(|uri| unhonoured.take(&*uri)));
    }
    unhonoured
}

/// Asks for every list change that the server can announce.
fn list_filter(capabilities: &Object) -> Object {
    let mut filter = Object::new();
    for feature in Feature::ALL {
        let capability = capabilities.object(feature.capability());
        if capability.is_some_and(|capability| capability.is_true("listChanged")) {
            filter.set(feature.filter(), Json::TRUE);
        }
    }
    filter
}
