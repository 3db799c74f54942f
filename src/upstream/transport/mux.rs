//! The table of a channel's pending requests, which lets many callers share one connection.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::protocol::meta::PROGRESS_TOKEN;
use crate::protocol::{CallError, ErrorKind, Json, Object, Outcome, Peer};

/// The server's answer, which may be a JSON-RPC error, or the reason why there is none.
pub type UpstreamReply = Result<Outcome, CallError>;

/// Why a channel takes no more requests.
#[derive(Clone)]
pub struct CloseReason {
    pub kind: ErrorKind,
    pub message: String,
}

impl CloseReason {
    pub fn new(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Other, message: message.into() }
    }

    pub fn session_lost() -> Self {
        Self { kind: ErrorKind::SessionLost, message: "it has forgotten its session".into() }
    }

    /// The error of a request that the server did not act on.
    pub fn to_unsent_error(&self) -> CallError {
        CallError::unsent(&self.message).with_kind(self.kind)
    }

    /// The error of a request that the server may have acted on.
    pub fn to_sent_error(&self) -> CallError {
        CallError::sent(&self.message).with_kind(self.kind)
    }
}

/// Gives each request an id, and finds its caller again when the server uses that id.
#[derive(Default)]
pub struct Mux {
    state: Mutex<MuxState>,
}

#[derive(Default)]
struct MuxState {
    /// Ids count up from 1 and are never used twice.
    last_id: u64,
    pending: BTreeMap<u64, PendingRequest>,
    close_reason: Option<CloseReason>,
    /// What `last_id` was when the server last answered anything.
    last_id_at_answer: u64,
    /// What `last_id` was before the first health check that the server has ignored since then.
    last_id_at_silence: Option<u64>,
    has_answered_a_caller: bool,
}

impl MuxState {
    fn has_call_up_to(&self, last_id: u64) -> bool {
        self.pending.range(..=last_id).any(|(_, pending)| pending.has_caller())
    }
}

struct PendingRequest {
    reply: oneshot::Sender<UpstreamReply>,
    /// `None` for Remora's own requests.
    peer: Option<Arc<Peer>>,
}

impl PendingRequest {
    fn has_caller(&self) -> bool {
        self.peer.is_some()
    }
}

/// Reads an id that a [`Mux`] gave out. Some servers send the number back as a string.
pub fn parse_id(id: &Json) -> Option<u64> {
    id.read().or_else(|| id.as_str()?.parse().ok())
}

impl Mux {
    /// Adds a pending request. Returns its id, and where its reply will arrive.
    pub fn register(
        &self,
        peer: Option<Arc<Peer>>,
    ) -> Result<(u64, oneshot::Receiver<UpstreamReply>), CallError> {
        let mut state = self.state.lock();
        if let Some(reason) = &state.close_reason {
            return Err(reason.to_unsent_error());
        }
        state.last_id += 1;
        let id = state.last_id;
        let (reply, replied) = oneshot::channel();
        state.pending.insert(id, PendingRequest { reply, peer });
        Ok((id, replied))
    }

    /// An id for a request whose answer nobody waits for.
    pub fn unused_id(&self) -> u64 {
        let mut state = self.state.lock();
        state.last_id += 1;
        state.last_id
    }

    /// Delivers a reply. Returns `false`, and drops it, if no such request is pending.
    pub fn complete(&self, id: u64, reply: UpstreamReply) -> bool {
        let mut state = self.state.lock();
        state.last_id_at_answer = state.last_id;
        state.last_id_at_silence = None;
        let Some(pending) = state.pending.remove(&id) else { return false };
        state.has_answered_a_caller |= pending.has_caller();
        drop(state);
        pending.reply.send(reply).ok();
        true
    }

    /// Forgets a request. Returns whether it was still pending.
    pub fn cancel(&self, id: u64) -> bool {
        self.state.lock().pending.remove(&id).is_some()
    }

    pub fn is_pending(&self, id: u64) -> bool {
        self.state.lock().pending.contains_key(&id)
    }

    /// Passes a progress notification to its caller. Its token is the id of the request.
    pub fn forward_progress(&self, params: Object) {
        if let Some(id) = params.get(PROGRESS_TOKEN).and_then(parse_id)
            && let Some(peer) = self.caller(id)
        {
            peer.forward_progress(params);
        }
    }

    pub fn caller(&self, id: u64) -> Option<Arc<Peer>> {
        self.state.lock().pending.get(&id)?.peer.clone()
    }

    /// The newest call's caller, if all pending calls are known to be from the same client.
    pub fn sole_caller(&self) -> Option<Arc<Peer>> {
        let state = self.state.lock();
        let mut peers = state.pending.values().rev().filter_map(|pending| pending.peer.as_ref());
        let newest = peers.next()?;
        let is_one_client = peers.all(|other| {
            Arc::ptr_eq(other, newest) || (other.client.is_some() && other.client == newest.client)
        });
        if is_one_client { Some(newest.clone()) } else { None }
    }

    /// Refuses new requests. If it is closed twice, the first reason stays.
    pub(super) fn close(&self, reason: &CloseReason) {
        self.state.lock().close_reason.get_or_insert_with(|| reason.clone());
    }

    pub(super) fn close_reason(&self) -> Option<CloseReason> {
        self.state.lock().close_reason.clone()
    }

    /// Refuses new requests, and fails the pending ones.
    pub(super) fn fail_all(&self, reason: &CloseReason) {
        self.close(reason);
        let pending = std::mem::take(&mut self.state.lock().pending);
        for request in pending.into_values() {
            request.reply.send(Err(reason.to_sent_error())).ok();
        }
    }

    pub fn last_id(&self) -> u64 {
        self.state.lock().last_id
    }

    /// Whether a server that ignored a health check may be alive all the same.
    ///
    /// It may be if it has answered something else since, or if it works on one request at a time
    /// and somebody still waits for a call that it got before the first check that it ignored. It
    /// would have answered that check before any later call, so those cannot keep a dead one going.
    pub fn may_be_alive(&self, last_id_before_check: u64) -> bool {
        let mut state = self.state.lock();
        if state.last_id_at_answer > last_id_before_check {
            return true;
        }
        let last_id_at_silence = *state.last_id_at_silence.get_or_insert(last_id_before_check);
        state.has_call_up_to(last_id_at_silence)
    }

    /// Whether a caller's request from before a check is still pending.
    pub fn has_older_call(&self, last_id_before_check: u64) -> bool {
        self.state.lock().has_call_up_to(last_id_before_check)
    }

    pub fn has_answered_a_caller(&self) -> bool {
        self.state.lock().has_answered_a_caller
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Poll, Waker};

    use super::*;
    use crate::protocol::{Abilities, PeerEvent, Revision};

    struct Call {
        id: u64,
        tag: u64,
        peer: Arc<Peer>,
        replied: oneshot::Receiver<UpstreamReply>,
        progress_expected: usize,
    }

    fn start(mux: &Mux, tag: u64, client: Option<u64>) -> Call {
        // Every caller picks the same token, as real clients do.
        let peer = Peer::new(Revision::MODERN, Abilities::NONE, client);
        let peer = Arc::new(peer.with_notifications(None, Some(1.into())));
        let (id, replied) = mux.register(Some(peer.clone())).unwrap();
        Call { id, tag, peer, replied, progress_expected: 0 }
    }

    fn assert_got_only_its_own_progress(call: &Call) {
        let mut received = 0;
        while let Poll::Ready(event) = call.peer.poll_event(&mut Context::from_waker(Waker::noop()))
        {
            let PeerEvent::Notification(_, progress) = event else {
                panic!("an unexpected question")
            };
            assert_eq!(progress.get("tag"), Some(&call.tag.into()));
            assert_eq!(progress.get(PROGRESS_TOKEN), Some(&1.into()));
            received += 1;
        }
        assert_eq!(received, call.progress_expected);
    }

    #[test]
    fn nothing_reaches_the_wrong_caller_among_calls_cancellations_and_crashes() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut mux = Mux::default();
            let mut waiting = Vec::<Call>::new();
            // The id and tag of every call: the server goes on talking about those that have ended.
            let mut known = Vec::<(u64, u64)>::new();
            for tag in 0..200 {
                let about = random.choice(known.clone());
                let at = waiting.iter().position(|call| Some((call.id, call.tag)) == about);
                match (random.u8(..20), about) {
                    (0..8, _) | (_, None) => {
                        let call =
                            start(&mux, tag, random.choice([None, Some(1), Some(2)]).unwrap());
                        assert!(known.iter().all(|&(id, _)| id != call.id));
                        known.push((call.id, tag));
                        waiting.push(call);
                    }
                    (8..12, Some((id, tag))) => {
                        let progress = Object::new().with(PROGRESS_TOKEN, id).with("progress", 1);
                        mux.forward_progress(progress.with("tag", tag));
                        if let Some(at) = at {
                            waiting[at].progress_expected += 1;
                        }
                    }
                    (12..17, Some((id, tag))) => {
                        let result = Object::new().with("tag", tag);
                        assert_eq!(mux.complete(id, Ok(Ok(result.clone()))), at.is_some());
                        if let Some(mut call) = at.map(|at| waiting.remove(at)) {
                            assert_eq!(call.replied.try_recv().unwrap().unwrap(), Ok(result));
                            assert_got_only_its_own_progress(&call);
                        }
                    }
                    (17..19, Some((id, _))) => {
                        assert_eq!(mux.cancel(id), at.is_some());
                        if let Some(at) = at {
                            assert_got_only_its_own_progress(&waiting.remove(at));
                        }
                    }
                    _ => {
                        mux.fail_all(&CloseReason::new("crashed"));
                        for mut call in waiting.drain(..) {
                            assert!(call.replied.try_recv().unwrap().unwrap_err().sent);
                            assert_got_only_its_own_progress(&call);
                        }
                        assert!(!mux.register(None).unwrap_err().sent);
                        mux = Mux::default();
                        known.clear();
                    }
                }
                assert!(waiting.iter_mut().all(|call| call.replied.try_recv().is_err()));
                if let Some(asked) = mux.sole_caller() {
                    let is_same_client =
                        |call: &Call| asked.client.is_some() && call.peer.client == asked.client;
                    assert!(waiting.len() == 1 || waiting.iter().all(is_same_client));
                }
            }
        }
    }

    #[test]
    fn the_errors_of_a_closed_channel_keep_the_kind_of_its_reason() {
        let mux = Mux::default();
        let (_, mut replied) = mux.register(None).unwrap();
        mux.fail_all(&CloseReason::session_lost());
        mux.close(&CloseReason::new("a later reason"));
        assert_eq!(replied.try_recv().unwrap().unwrap_err().kind, ErrorKind::SessionLost);
        assert_eq!(mux.register(None).unwrap_err().kind, ErrorKind::SessionLost);
    }
}
