//! A request in progress, as the stream of what is to be sent back.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream};

use super::capacity::Permit;
use super::outgoing::Outgoing;
use super::session::{Session, format_id};
use super::shared::Front;
use crate::dispatch::Caller;
use crate::protocol::{Feature, Json, Message, Object, Outcome, Peer, PeerEvent, translate};

/// Yields a call's notifications and questions, and then its answer.
///
/// The call only runs while this is polled. Dropping it cancels the call.
pub struct Exchange {
    front: Arc<Front>,
    /// `None` for a session's notification stream, which answers no request.
    request_id: Option<Json>,
    peer: Arc<Peer>,
    stage: Stage,
    /// The questions that were put to the client. They end with the request.
    question_ids: Vec<u64>,
    permit: Option<Permit>,
}

enum Stage {
    Running(BoxFuture<'static, Outcome>),
    /// The outcome waits until the peer's earlier events have been yielded.
    Finished(Outcome),
    /// Answered or cancelled.
    Closed,
}

impl Exchange {
    pub fn for_request(
        front: &Arc<Front>,
        id: Json,
        peer: Arc<Peer>,
        call: BoxFuture<'static, Outcome>,
    ) -> Self {
        if let Some(client) = peer.client {
            front.in_flight.add_call(client, &id, &peer);
        }
        Self::new(front, Some(id), peer, call)
    }

    /// A legacy session's stream of the notifications that belong to no request.
    pub fn for_notifications(front: &Arc<Front>, mut caller: Caller, session: Session) -> Self {
        tracing::debug!(session = format_id(session.id), "notification stream opened");
        caller.session = Some(session.id);
        let peer = Arc::new(Peer::new(session.revision, session.abilities, Some(session.id)));
        let subscriptions = front.sessions.subscriptions(caller.principal.holder(), session.id);
        let closed = front.sessions.open_stream(caller.principal.holder(), session.id);
        let notify = {
            let gateway = front.gateway.clone();
            let peer = peer.clone();
            // Made outside the future, so that it also fires if the future is never polled.
            let close_on_drop = closed.clone().drop_guard();
            async move {
                let _close_on_drop = close_on_drop;
                // Unlike those of `subscriptions/listen`, these notifications name no request.
                let untagged = |params| params;
                let changes = gateway.notify_of_changes(
                    &mut caller,
                    &peer,
                    &Feature::ALL,
                    &subscriptions,
                    untagged,
                );
                closed.run_until_cancelled(changes).await;
                Ok(Object::new())
            }
        };
        Self::new(front, None, peer, Box::pin(notify))
    }

    fn new(
        front: &Arc<Front>,
        request_id: Option<Json>,
        peer: Arc<Peer>,
        call: BoxFuture<'static, Outcome>,
    ) -> Self {
        Self {
            front: front.clone(),
            request_id,
            peer,
            stage: Stage::Running(call),
            question_ids: Vec::new(),
            permit: None,
        }
    }

    /// Keeps the request's permit until the exchange is dropped, and adds the answer to it.
    pub fn hold(&mut self, permit: Permit) {
        self.permit = Some(permit);
    }

    pub fn is_modern(&self) -> bool {
        self.peer.revision.is_modern()
    }

    fn poll_call(&mut self, cx: &mut Context<'_>) {
        if let Stage::Running(call) = &mut self.stage
            && let Poll::Ready(outcome) = call.poll_unpin(cx)
        {
            if let Some(permit) = &mut self.permit {
                permit.add_answer(outcome_size(&outcome));
            }
            self.stage = Stage::Finished(outcome);
        }
    }

    /// Also registers a question, so that the client's answer finds its way back to the call.
    fn interim_message(&mut self, event: PeerEvent) -> Message {
        match event {
            PeerEvent::Notification(method, params) => Message::Notification { method, params },
            PeerEvent::Question(question) => {
                let id = question.id;
                if let Some(client) = self.peer.client {
                    self.front.in_flight.add_question(client, id, question.answer);
                }
                self.question_ids.push(id);
                let method = question.method;
                let params = translate::question(question.params, &method, id, self.peer.revision);
                Message::Request { id: id.into(), method, params }
            }
        }
    }
}

impl Stream for Exchange {
    type Item = Outgoing;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Outgoing>> {
        if self.peer.is_cancelled() {
            self.stage = Stage::Closed;
        }
        if matches!(self.stage, Stage::Closed) {
            return Poll::Ready(None);
        }
        self.poll_call(cx);
        // What the server sent before its answer goes first.
        if let Poll::Ready(event) = self.peer.poll_event(cx) {
            return Poll::Ready(Some(Outgoing::Interim(self.interim_message(event))));
        }
        match std::mem::replace(&mut self.stage, Stage::Closed) {
            Stage::Finished(outcome) => {
                let id = self.request_id.clone();
                Poll::Ready(id.map(|id| Outgoing::Answer(Message::response(id, outcome))))
            }
            running => {
                self.stage = running;
                Poll::Pending
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let (Some(client), Some(id)) = (self.peer.client, &self.request_id) else { return };
        self.front.in_flight.remove_call(client, id, &self.peer);
        for &question_id in &self.question_ids {
            self.front.in_flight.remove_question(client, question_id);
        }
    }
}

/// Roughly how many bytes an outcome holds.
pub fn outcome_size(outcome: &Outcome) -> usize {
    match outcome {
        Ok(result) => result.size_hint(),
        Err(error) => {
            error.message.len() + error.data.as_ref().map_or(0, |data| data.as_bytes().len())
        }
    }
}
