//! Who is subscribed to which of an instance's resources, and what its server has been told of that.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::take;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::update_queue::{Subscriber, Update};
use crate::protocol::{Json, RpcError, unique_id};

/// What the server has said to a subscription. `None` until it has answered.
pub type Confirmation = Option<Result<(), RpcError>>;

/// An instance's subscribers. They outlive its connections.
#[derive(Default)]
pub struct Subscribers {
    state: Mutex<State>,
    /// Notified when there are [`Changes`] to take.
    pub(super) changed: Notify,
}

#[derive(Default)]
struct State {
    by_uri: BTreeMap<Arc<str>, Topic>,
    changes: Changes,
    /// Rises whenever a URI comes or goes.
    version: u64,
}

/// A URI that has subscribers.
#[derive(Default)]
struct Topic {
    /// By the ids that [`Subscribers::add`] has returned.
    subscribers: HashMap<u64, Subscriber>,
    confirmation: watch::Sender<Confirmation>,
    /// The server may know of it, and must then be told when it ends.
    was_asked_for: bool,
}

/// What the server has yet to be told.
#[derive(Default)]
pub(super) struct Changes {
    pub added: BTreeSet<Arc<str>>,
    pub removed: BTreeSet<Arc<str>>,
}

impl Subscribers {
    /// Returns the id by which to remove the subscriber, and where the server's answer will show.
    pub fn add(
        &self,
        uri: &Arc<str>,
        subscriber: Subscriber,
    ) -> (u64, watch::Receiver<Confirmation>) {
        let State { by_uri, changes, version } = &mut *self.state.lock();
        let topic = by_uri.entry(uri.clone()).or_default();
        *version += u64::from(topic.subscribers.is_empty());
        // A server that has refused is asked again for each new subscriber.
        let was_refused = matches!(*topic.confirmation.borrow(), Some(Err(_)));
        if topic.subscribers.is_empty() || was_refused {
            topic.confirmation.send_replace(None);
            topic.was_asked_for |= changes.removed.remove(uri);
            changes.added.insert(uri.clone());
            self.changed.notify_one();
        }
        let id = unique_id();
        topic.subscribers.insert(id, subscriber);
        (id, topic.confirmation.subscribe())
    }

    pub fn remove(&self, uri: &Arc<str>, id: u64) {
        let State { by_uri, changes, version } = &mut *self.state.lock();
        let Some(topic) = by_uri.get_mut(uri) else { return };
        topic.subscribers.remove(&id);
        if !topic.subscribers.is_empty() {
            return;
        }
        changes.added.remove(uri);
        if topic.was_asked_for {
            changes.removed.insert(uri.clone());
            self.changed.notify_one();
        }
        by_uri.remove(uri);
        *version += 1;
    }

    /// All URIs with their version, unless that is still `known_version`.
    pub(super) fn uris_since(&self, known_version: u64) -> Option<(BTreeSet<Arc<str>>, u64)> {
        let State { by_uri, version, .. } = &*self.state.lock();
        (*version != known_version).then(|| (by_uri.keys().cloned().collect(), *version))
    }

    pub(super) fn take_changes(&self) -> Changes {
        let State { by_uri, changes, .. } = &mut *self.state.lock();
        for uri in &changes.added {
            if let Some(topic) = by_uri.get_mut(uri) {
                topic.was_asked_for = true;
            }
        }
        take(changes)
    }

    /// Counts as added those of `uris` that still have subscribers.
    pub(super) fn ask_again(&self, uris: impl IntoIterator<Item = Arc<str>>) {
        let State { by_uri, changes, .. } = &mut *self.state.lock();
        changes.added.extend(uris.into_iter().filter(|uri| by_uri.contains_key(uri)));
    }

    /// Counts every URI as added, for a connection that knows of none.
    pub(super) fn start_over(&self) {
        let State { by_uri, changes, .. } = &mut *self.state.lock();
        *changes = Changes { added: by_uri.keys().cloned().collect(), removed: BTreeSet::new() };
    }

    pub(super) fn confirm(&self, uri: &str, answer: Result<(), RpcError>) {
        if let Some(topic) = self.state.lock().by_uri.get(uri) {
            topic.confirmation.send_replace(Some(answer));
        }
    }

    pub(super) fn is_covered(&self, updated_uri: &str) -> bool {
        self.state.lock().covering(updated_uri).next().is_some()
    }

    /// Queues an update for everyone whose subscription covers it. Returns how many those are.
    pub(super) fn deliver(&self, server: &Arc<str>, updated_uri: &str, params: &Json) -> usize {
        let mut count = 0;
        for (subscribed_uri, topic) in self.state.lock().covering(updated_uri) {
            let update = Update { subscribed_uri: subscribed_uri.clone(), params: params.clone() };
            for subscriber in topic.subscribers.values() {
                subscriber.push(server, update.clone());
            }
            count += topic.subscribers.len();
        }
        count
    }
}

impl State {
    /// Only a prefix of `updated_uri` can cover it. Each step looks at the last URI up to the
    /// longest prefix that is still possible, and so skips all that start otherwise.
    fn covering(&self, updated_uri: &str) -> impl Iterator<Item = (&Arc<str>, &Topic)> {
        let mut longest = Some(updated_uri);
        let nearest = std::iter::from_fn(move || {
            let prefix = longest?;
            let (uri, topic) =
                self.by_uri.range::<str, _>((Unbounded, Included(prefix))).next_back()?;
            let common = uri.bytes().zip(prefix.bytes()).take_while(|(a, b)| a == b).count();
            let length = if common == uri.len() { common.checked_sub(1) } else { Some(common) };
            longest = length.map(|length| &prefix[..prefix.floor_char_boundary(length)]);
            Some((uri, topic))
        });
        nearest.filter(move |(uri, _)| covers(uri, updated_uri))
    }
}

/// An update may name the URI that was subscribed to, or something below it.
fn covers(subscribed_uri: &str, updated_uri: &str) -> bool {
    let Some(rest) = updated_uri.strip_prefix(subscribed_uri) else { return false };
    rest.is_empty() || subscribed_uri.ends_with('/') || rest.starts_with(['/', '#', '?'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_what_looking_at_every_uri_would() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut uri = || -> String {
                (0..random.usize(..6))
                    .map(|_| ['a', '/', '#', 'é', 'è'][random.usize(..5)])
                    .collect()
            };
            let by_uri = (0..60).map(|_| (uri().into(), Topic::default())).collect();
            let state = State { by_uri, ..State::default() };
            for updated in (0..20).map(|_| uri()) {
                let expected = state.by_uri.keys().rev().filter(|uri| covers(uri, &updated));
                assert!(state.covering(&updated).map(|(uri, _)| uri).eq(expected), "seed {seed}");
            }
        }
    }
}
