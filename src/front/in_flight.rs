//! The calls that a client can cancel, and the questions that it has yet to answer.
//!
//! Each client chooses its own request ids, so everything here is also keyed by the client's id.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::protocol::{Json, Outcome, Peer};

#[derive(Default)]
pub struct InFlight {
    calls: Mutex<BTreeMap<Key<Bytes>, Arc<Peer>>>,
    questions: Mutex<BTreeMap<Key<u64>, oneshot::Sender<Outcome>>>,
}

/// The client comes first, so that one client's entries are adjacent.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key<Id> {
    client: u64,
    /// The JSON-RPC id of the call or the question.
    id: Id,
}

impl InFlight {
    pub fn add_call(&self, client: u64, id: &Json, peer: &Arc<Peer>) {
        self.calls.lock().insert(Key { client, id: id.clone().into_bytes() }, peer.clone());
    }

    pub fn remove_call(&self, client: u64, id: &Json, peer: &Arc<Peer>) {
        let key = Key { client, id: id.clone().into_bytes() };
        let mut calls = self.calls.lock();
        // If the client has used the id again meanwhile, the entry is the newer call's.
        if let Some(registered) = calls.remove(&key)
            && !Arc::ptr_eq(&registered, peer)
        {
            calls.insert(key, registered);
        }
    }

    pub fn cancel_call(&self, client: u64, id: &Json) {
        if let Some(peer) = self.calls.lock().get(&Key { client, id: id.clone().into_bytes() }) {
            peer.cancel();
        }
    }

    pub fn add_question(&self, client: u64, id: u64, answer: oneshot::Sender<Outcome>) {
        self.questions.lock().insert(Key { client, id }, answer);
    }

    pub fn remove_question(&self, client: u64, id: u64) {
        self.questions.lock().remove(&Key { client, id });
    }

    pub fn answer_question(&self, client: u64, id: u64, outcome: Outcome) {
        if let Some(answer) = self.questions.lock().remove(&Key { client, id }) {
            answer.send(outcome).ok();
        }
    }

    /// Cancels a client's calls, and drops its questions unanswered.
    pub fn cancel_all(&self, client: u64) {
        let calls = self.calls.lock();
        let from_first = calls.range(Key { client, id: Bytes::new() }..);
        for (_, peer) in from_first.take_while(|(key, _)| key.client == client) {
            peer.cancel();
        }
        drop(calls);
        let own = Key { client, id: 0 }..=Key { client, id: u64::MAX };
        for (_, answer) in self.questions.lock().extract_if(own, |_, _| true) {
            drop(answer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    static ID: Json = Json::literal("1");

    fn add_call(in_flight: &InFlight, client: u64) -> Arc<Peer> {
        let peer = Arc::new(Peer::silent());
        in_flight.add_call(client, &ID, &peer);
        peer
    }

    #[test]
    fn a_client_cancels_only_its_own_calls() {
        let in_flight = InFlight::default();
        let peers = [0, 1, 2].map(|client| add_call(&in_flight, client));
        in_flight.cancel_call(0, &ID);
        in_flight.cancel_all(1);
        assert_eq!(peers.map(|peer| peer.is_cancelled()), [true, true, false]);
    }

    #[test]
    fn a_call_that_reuses_an_id_can_be_cancelled_after_the_older_one_ends() {
        let in_flight = InFlight::default();
        let older = add_call(&in_flight, 0);
        let newer = add_call(&in_flight, 0);
        in_flight.remove_call(0, &ID, &older);
        in_flight.cancel_call(0, &ID);
        assert!(newer.is_cancelled());
    }
}
