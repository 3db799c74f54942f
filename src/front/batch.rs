//! A JSON-RPC batch in progress: its requests run concurrently, and their answers leave together.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::stream::SelectAll;
use futures_util::{Stream, StreamExt};

use super::capacity::Permit;
use super::exchange::{Exchange, outcome_size};
use super::outgoing::Outgoing;
use crate::protocol::{Malformed, Message};

/// Yields its requests' notifications and questions as they come, and then one `BatchAnswer`.
pub struct Batch {
    running: SelectAll<Exchange>,
    answers: Vec<Message>,
    /// For all of its requests, which hold none of their own.
    permit: Permit,
}

impl Batch {
    pub fn new(permit: Permit) -> Self {
        Self { running: SelectAll::new(), answers: Vec::new(), permit }
    }

    pub fn add_request(&mut self, exchange: Exchange) {
        self.running.push(exchange);
    }

    pub fn add_error(&mut self, malformed: Malformed) {
        self.answers.push(malformed.into());
    }

    /// Whether there is nothing to answer, as in a batch of notifications.
    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.answers.is_empty()
    }
}

impl Stream for Batch {
    type Item = Outgoing;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Outgoing>> {
        while let Some(outgoing) = ready!(self.running.poll_next_unpin(cx)) {
            let Outgoing::Answer(answer) = outgoing else { return Poll::Ready(Some(outgoing)) };
            if let Message::Response { outcome, .. } = &answer {
                self.permit.add_answer(outcome_size(outcome));
            }
            self.answers.push(answer);
        }
        if self.answers.is_empty() {
            return Poll::Ready(None);
        }
        Poll::Ready(Some(Outgoing::BatchAnswer(std::mem::take(&mut self.answers))))
    }
}
