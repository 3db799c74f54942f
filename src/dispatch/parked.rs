//! Calls to a legacy server that wait, between two requests, for a modern client's answers.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::claim::{Claim, Standing};
use super::seal::ROUND_LIFE;
use super::{Caller, Gateway};
use crate::protocol::{
    CallError, Event, Json, Method, Object, Outcome, Peer, RpcError, translate, unique_id,
};
use crate::upstream::{self, CallPermit, Owner};

const MAX_PARKED: usize = 4096;
const MAX_PARKED_PER_USER: usize = 256;

type Reply = Result<Outcome, CallError>;

/// A call that can outlive the request that began it. Dropping it cancels it.
pub struct Held {
    call: BoxFuture<'static, Reply>,
    /// What the server reaches. Its events go on to the peer of the current round.
    inbox: Arc<Peer>,
    /// By key, each question that is out and where its answer goes.
    asked: Vec<(String, Json, oneshot::Sender<Outcome>)>,
}

pub enum Resumed {
    Ended(Reply),
    /// With the `inputRequests`.
    Asks(Held, Object),
}

impl Held {
    pub fn start(
        pass: CallPermit,
        owner: Owner,
        mut request: upstream::Request,
        peer: &Peer,
    ) -> Self {
        let inbox = Peer::new(peer.revision, peer.abilities, peer.client);
        let inbox = Arc::new(inbox.hearing(peer.log_level, peer.progress_token.clone()));
        request.peer = Some(inbox.clone());
        Self {
            call: Box::pin(async move { pass.call(&owner, &request).await }),
            inbox,
            asked: Vec::new(),
        }
    }

    /// Runs until the call ends or needs an answer.
    pub async fn run(mut self, peer: &Peer) -> Resumed {
        let reply = std::future::poll_fn(|cx| {
            let reply = self.call.poll_unpin(cx);
            while let Poll::Ready(event) = self.inbox.poll_event(cx) {
                match event {
                    Event::Notification(Method::Progress, params) => peer.progress(params),
                    Event::Notification(Method::Log, params) => peer.log(params),
                    Event::Question(question) => {
                        let request = translate::input_request(&question.method, question.params);
                        self.asked.push((question.id.to_string(), request.into(), question.answer));
                    }
                    Event::Notification(..) => {}
                }
            }
            match reply {
                Poll::Pending if !self.asked.is_empty() => Poll::Ready(None),
                reply => reply.map(Some),
            }
        });
        if let Some(reply) = reply.await {
            return Resumed::Ended(reply);
        }
        let mut requests = Object::new();
        self.asked.iter().for_each(|(key, request, _)| requests.push(key, request.clone()));
        Resumed::Asks(self, requests)
    }
}

struct Waiting {
    held: Held,
    user: Option<Arc<str>>,
    _guard: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct Parked(Mutex<HashMap<u64, Waiting>>);

impl Parked {
    /// A question that is left unanswered is asked again.
    pub fn resume(&self, id: u64, responses: Object) -> Result<Held, RpcError> {
        let gone =
            "The call behind this `requestState` has ended, or is on another replica; call again";
        let mut held =
            self.0.lock().remove(&id).ok_or_else(|| RpcError::invalid_params(gone))?.held;
        for (key, _, answer) in held.asked.extract_if(.., |(key, ..)| responses.has(key)) {
            answer.send(Ok(responses.object(&key).unwrap_or_default())).ok();
        }
        Ok(held)
    }
}

impl Gateway {
    /// Keeps a call until it is resumed, expires, or is no longer its caller's to make.
    pub(super) fn park(
        self: &Arc<Self>,
        held: Held,
        caller: &Caller,
        claim: Claim,
    ) -> Result<u64, CallError> {
        let (id, user) = (unique_id(), caller.principal.user.clone());
        let mut parked = self.parked.0.lock();
        if parked.len() >= MAX_PARKED
            || parked.values().filter(|it| it.user == user).count() >= MAX_PARKED_PER_USER
        {
            return Err(CallError::sent("too many calls are waiting for their clients' answers"));
        }
        let gateway = self.clone();
        let guard = tokio::spawn(async move {
            // The retry could not be routed to what is gone.
            let revoked = claim.until(&gateway.current, |standing| standing != Standing::Held);
            gateway.closing.run_until_cancelled(timeout(ROUND_LIFE, revoked)).await;
            let ended = gateway.parked.0.lock().remove(&id);
            drop(ended);
        });
        parked.insert(id, Waiting { held, user, _guard: AbortOnDropHandle::new(guard) });
        Ok(id)
    }
}
