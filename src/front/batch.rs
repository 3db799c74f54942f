//! A JSON-RPC batch in progress: its requests run concurrently, and their answers leave together.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use futures_util::stream::SelectAll;
use futures_util::{Stream, StreamExt};

use super::exchange::Exchange;
use super::outgoing::Outgoing;
use crate::capacity::{COPYING_SPEEDUP, Charge};
use crate::protocol::Malformed;

/// What it may cost to start one request, in bytes of parsing.
const WORK_FOR_A_REQUEST: usize = 16 << 10;

/// Yields its requests' notifications and questions as they come, and then one answer for all.
pub struct Batch {
    running: SelectAll<Exchange>,
    has_started: bool,
    answers: Vec<Outgoing>,
    /// For the messages that have not been given their part.
    charge: Charge,
}

impl Batch {
    /// `charge` has the cost of all its messages.
    pub fn new(charge: Charge) -> Self {
        Self { running: SelectAll::new(), has_started: false, answers: Vec::new(), charge }
    }

    pub fn split_charge(&mut self, cost: usize) -> Charge {
        self.charge.split_off(cost)
    }

    pub fn add_request(&mut self, exchange: Exchange) {
        self.running.push(exchange);
    }

    pub fn add_error(&mut self, malformed: Malformed) {
        self.answers.extend(Outgoing::new(malformed.into(), &mut self.charge));
    }

    /// Whether there is nothing to answer, as in a batch of notifications.
    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.answers.is_empty()
    }
}

impl Stream for Batch {
    type Item = Outgoing;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Outgoing>> {
        if !self.has_started {
            // The first poll starts all of its requests.
            let work = self.running.len() * WORK_FOR_A_REQUEST;
            ready!(pin!(self.charge.share().before_work(work)).poll(cx));
            self.has_started = true;
        }
        while let Some(outgoing) = ready!(self.running.poll_next_unpin(cx)) {
            if !outgoing.is_answer() {
                return Poll::Ready(Some(outgoing));
            }
            self.answers.push(outgoing);
        }
        let size = self.answers.iter().map(Outgoing::size).sum::<usize>();
        ready!(pin!(self.charge.share().before_work(size / COPYING_SPEEDUP)).poll(cx));
        let answers = std::mem::take(&mut self.answers);
        Poll::Ready(Outgoing::join(answers, self.charge.share()))
    }
}
