//! A request in progress, as the stream of what is to be sent back.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream};

use super::outgoing::Outgoing;
use super::session::{Session, format_id};
use super::shared::Front;
use crate::capacity::Charge;
use crate::dispatch::Caller;
use crate::protocol::{
    Abilities, CallError, Feature, Json, Message, Object, Outcome, Peer, PeerEvent, translate,
};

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
    /// For the request itself, and then for its answer.
    charge: Charge,
}

enum Stage {
    Running(BoxFuture<'static, Outcome>),
    /// The answer, if there is one, waits until the peer's earlier events have been yielded.
    Finished(Option<Outgoing>),
    /// Answered or cancelled.
    Closed,
}

impl Exchange {
    pub fn for_request(
        front: &Arc<Front>,
        id: Json,
        peer: Arc<Peer>,
        call: BoxFuture<'static, Outcome>,
        charge: Charge,
    ) -> Self {
        if let Some(client) = peer.client {
            front.in_flight.add_call(client, &id, &peer);
        }
        Self::new(front, Some(id), peer, call, charge)
    }

    /// A legacy session's stream of the notifications that belong to no request.
    pub fn for_notifications(front: &Arc<Front>, mut caller: Caller, session: Session) -> Self {
        tracing::debug!(session = format_id(session.id), "notification stream opened");
        caller.session = Some(session.id);
        caller.has_apps = session.abilities.has(Abilities::APPS);
        // Its connection is charged for a stream.
        let charge = front.memory_of(&caller).empty_charge();
        let peer = Peer::new(session.revision, session.abilities, Some(session.id));
        let peer = Arc::new(peer.charged_to(charge.share().clone()));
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
        Self::new(front, None, peer, Box::pin(notify), charge)
    }

    fn new(
        front: &Arc<Front>,
        request_id: Option<Json>,
        peer: Arc<Peer>,
        call: BoxFuture<'static, Outcome>,
        charge: Charge,
    ) -> Self {
        Self {
            front: front.clone(),
            request_id,
            peer,
            stage: Stage::Running(call),
            question_ids: Vec::new(),
            charge,
        }
    }

    pub fn is_modern(&self) -> bool {
        self.peer.revision.is_modern()
    }

    pub fn request_id(&self) -> Option<&Json> {
        self.request_id.as_ref()
    }

    /// Whether the client has asked for progress or logs, or may be put a question during the call.
    pub fn expects_interim(&self) -> bool {
        let takes_questions = !self.is_modern() && self.peer.abilities.takes_questions();
        takes_questions || self.peer.progress_token.is_some() || self.peer.log_level.is_some()
    }

    fn poll_call(&mut self, cx: &mut Context<'_>) {
        if let Stage::Running(call) = &mut self.stage
            && let Poll::Ready(outcome) = call.poll_unpin(cx)
        {
            // First, so that nothing that the call held takes room from its answer.
            self.stage = Stage::Closed;
            self.stage = Stage::Finished(self.answer(outcome));
        }
    }

    fn answer(&mut self, outcome: Outcome) -> Option<Outgoing> {
        let id = self.request_id.as_ref()?;
        let mut write =
            |outcome| Outgoing::new(Message::response(id.clone(), outcome), &mut self.charge);
        let answer = write(outcome)
            .or_else(|no_room| write(Err(CallError::answer_dropped(no_room).to_rpc_error())));
        answer.ok()
    }

    /// The next notification or question for which there is room.
    fn poll_interim(&mut self, cx: &mut Context<'_>) -> Poll<Outgoing> {
        loop {
            let event = ready!(self.peer.poll_event(cx));
            let message = self.interim_message(event);
            let question_id = match &message {
                Message::Request { id, .. } => id.read(),
                _ => None,
            };
            if let Ok(interim) = Outgoing::new(message, &mut self.peer.memory.empty_charge()) {
                return Poll::Ready(interim);
            }
            // This tells the server that no answer will come.
            if let (Some(client), Some(id)) = (self.peer.client, question_id) {
                self.front.in_flight.remove_question(client, id);
            }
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
        if let Poll::Ready(interim) = self.poll_interim(cx) {
            return Poll::Ready(Some(interim));
        }
        match std::mem::replace(&mut self.stage, Stage::Closed) {
            Stage::Finished(answer) => Poll::Ready(answer),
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
