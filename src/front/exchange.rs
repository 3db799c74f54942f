//! A request in progress, as the stream of what is to be sent back.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::stream::SelectAll;
use futures_util::{FutureExt, Stream, StreamExt};

use super::Front;
use super::capacity::Share;
use crate::protocol::{Event, Json, Malformed, Message, Outcome, Peer, translate};

/// One line, event or body.
pub enum Outgoing {
    Interim(Message),
    Answer(Message),
    Answers(Vec<Message>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    Body,
    Line,
    Event,
}

impl Outgoing {
    pub fn to_bytes(&self, framing: Framing) -> Vec<u8> {
        let (before, after): (&[u8], &[u8]) = match framing {
            Framing::Body => (b"", b""),
            Framing::Line => (b"", b"\n"),
            Framing::Event => (b"event: message\ndata: ", b"\n\n"),
        };
        match self {
            Self::Interim(message) | Self::Answer(message) => message.framed(before, after),
            Self::Answers(all) => {
                let all: Vec<_> = all.iter().map(Message::to_bytes).collect();
                [before, b"[", &all.join(&b','), b"]", after].concat()
            }
        }
    }
}

/// Dropping it cancels the request.
pub struct Exchange {
    front: Arc<Front>,
    /// `None` for a stream that answers no request.
    id: Option<Json>,
    pub peer: Arc<Peer>,
    call: Option<BoxFuture<'static, Outcome>>,
    outcome: Option<Outcome>,
    /// The questions put to the client, which end with the request.
    asked: Vec<u64>,
    share: Option<Share>,
}

impl Exchange {
    pub fn new(
        front: &Arc<Front>,
        id: Json,
        peer: Arc<Peer>,
        call: BoxFuture<'static, Outcome>,
        share: Option<Share>,
    ) -> Self {
        peer.client.inspect(|&client| front.sessions.begin_call(client, &id, &peer));
        Self {
            front: front.clone(),
            id: Some(id),
            peer,
            call: Some(call),
            outcome: None,
            asked: Vec::new(),
            share,
        }
    }

    pub fn without_answer(
        front: &Arc<Front>,
        peer: Arc<Peer>,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let call = Box::pin(work.map(|()| Ok(Default::default())));
        Self {
            front: front.clone(),
            id: None,
            peer,
            call: Some(call),
            outcome: None,
            asked: Vec::new(),
            share: None,
        }
    }
}

impl Stream for Exchange {
    type Item = Outgoing;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Outgoing>> {
        if self.peer.is_cancelled() {
            (self.call, self.outcome) = (None, None);
        }
        if self.call.is_none() && self.outcome.is_none() {
            return Poll::Ready(None);
        }
        if let Some(Poll::Ready(outcome)) = self.call.as_mut().map(|call| call.poll_unpin(cx)) {
            self.share.iter_mut().for_each(|share| share.add_answer(size_of_outcome(&outcome)));
            (self.call, self.outcome) = (None, Some(outcome));
        }
        // What the server said before its answer goes first.
        Poll::Ready(match self.peer.poll_event(cx) {
            Poll::Ready(Event::Notification(method, params)) => {
                Some(Outgoing::Interim(Message::Notification { method, params }))
            }
            Poll::Ready(Event::Question(question)) => {
                let (id, method) = (question.id, question.method);
                self.peer
                    .client
                    .inspect(|&client| self.front.sessions.ask(client, id, question.answer));
                self.asked.push(id);
                let params = translate::question(question.params, &method, id, self.peer.revision);
                Some(Outgoing::Interim(Message::Request { id: id.into(), method, params }))
            }
            Poll::Pending => {
                let Some(outcome) = self.outcome.take() else { return Poll::Pending };
                self.id.clone().map(|id| Outgoing::Answer(Message::response(id, outcome)))
            }
        })
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let (Some(client), Some(id)) = (self.peer.client, &self.id) {
            self.front.sessions.end_call(client, id, &self.peer);
            self.asked.iter().for_each(|&question| self.front.sessions.withdraw(client, question));
        }
    }
}

fn size_of_outcome(outcome: &Outcome) -> usize {
    match outcome {
        Ok(result) => result.size_hint(),
        Err(error) => error.message.len() + error.data.as_ref().map_or(0, |it| it.as_bytes().len()),
    }
}

/// The requests of a batch run side by side, and their answers leave together.
pub struct Batch {
    running: SelectAll<Exchange>,
    answers: Vec<Message>,
    share: Share,
}

impl Batch {
    pub fn new(share: Share) -> Self {
        Self { running: SelectAll::new(), answers: Vec::new(), share }
    }

    pub fn add(&mut self, received: Result<Option<Exchange>, Malformed>) {
        match received {
            Ok(exchange) => self.running.extend(exchange),
            Err(malformed) => self.answers.push(malformed.into()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.answers.is_empty()
    }
}

impl Stream for Batch {
    type Item = Outgoing;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Outgoing>> {
        loop {
            match ready!(self.running.poll_next_unpin(cx)) {
                Some(Outgoing::Answer(answer)) => {
                    if let Message::Response { outcome, .. } = &answer {
                        self.share.add_answer(size_of_outcome(outcome));
                    }
                    self.answers.push(answer);
                }
                Some(interim) => return Poll::Ready(Some(interim)),
                None if self.answers.is_empty() => return Poll::Ready(None),
                None => {
                    return Poll::Ready(Some(Outgoing::Answers(std::mem::take(&mut self.answers))));
                }
            }
        }
    }
}
