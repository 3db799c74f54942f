//! The calls that a client can cancel, and the questions that it has yet to answer.
//!
//! Each client chooses its own request ids, so everything here is also keyed by the client's id.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::protocol::{Json, Outcome, Peer};

#[derive(Default)]
pub struct InFlight {
    calls: Mutex<HashMap<Key<Json>, Arc<Peer>>>,
    questions: Mutex<HashMap<Key<u64>, oneshot::Sender<Outcome>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key<Id> {
    client: u64,
    /// The JSON-RPC id of the call or the question.
    id: Id,
}

impl InFlight {
    pub fn add_call(&self, client: u64, id: &Json, peer: &Arc<Peer>) {
        self.calls.lock().insert(Key { client, id: id.clone() }, peer.clone());
    }

    pub fn remove_call(&self, client: u64, id: &Json, peer: &Arc<Peer>) {
        let key = Key { client, id: id.clone() };
        let mut calls = self.calls.lock();
        // If the client has used the id again meanwhile, the entry is the newer call's.
        if let Some(registered) = calls.remove(&key)
            && !Arc::ptr_eq(&registered, peer)
        {
            calls.insert(key, registered);
        }
    }

    pub fn cancel_call(&self, client: u64, id: &Json) {
        if let Some(peer) = self.calls.lock().get(&Key { client, id: id.clone() }) {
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
        for (key, peer) in self.calls.lock().iter() {
            if key.client == client {
                peer.cancel();
            }
        }
        self.questions.lock().retain(|key, _| key.client != client);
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
