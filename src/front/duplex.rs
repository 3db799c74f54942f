//! One client on a connection of its own, where all answers share one way back: stdio, legacy SSE.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Front;
use super::capacity::{Held, Share};
use super::exchange::{Framing, Outgoing};
use super::inbound::Arrival;
use super::sessions::{Session, random_id};
use crate::dispatch::Caller;
use crate::protocol::{Malformed, Message, Method, split_batch};
use crate::telemetry::Status;

const MAX_QUEUED: usize = 16;

pub struct Duplex {
    front: Arc<Front>,
    id: u64,
    session: Mutex<Option<Session>>,
    out: mpsc::Sender<Held<Vec<u8>>>,
    framing: Framing,
    /// The requests that a clean end waits for.
    calls: TaskTracker,
    gone: CancellationToken,
}

impl Duplex {
    pub fn new(front: &Arc<Front>, framing: Framing) -> (Self, mpsc::Receiver<Held<Vec<u8>>>) {
        let (out, queued) = mpsc::channel(MAX_QUEUED);
        let (session, calls, gone) = Default::default();
        (Self { front: front.clone(), id: random_id(), session, out, framing, calls, gone }, queued)
    }

    pub fn accept(
        &self,
        caller: Caller,
        address: Option<SocketAddr>,
        bytes: &Bytes,
        share: Share,
    ) -> Result<(), Malformed> {
        let (front, mut session) = (&self.front, self.session.lock());
        let log_level = front.sessions.visit(self.id).flatten();
        let mut arrival = Arrival {
            caller,
            session: *session,
            log_level,
            connection: Some(self.id),
            headers: None,
            address,
        };
        let principal = arrival.caller.principal.clone();
        let unreadable = |it: &Malformed| {
            front.record_refusal(Some(&principal), address, Status::Error, &it.error)
        };
        if let Some(messages) = split_batch(bytes) {
            let batch = messages.and_then(|all| front.receive_batch(&mut arrival, &all, share));
            self.send_all(batch.inspect_err(unreadable)?, true);
            return Ok(());
        }
        let message = Message::parse(bytes).inspect_err(unreadable)?;
        let is = |wanted| matches!(&message, Message::Request { method, .. } if *method == wanted);
        let (is_greeting, is_endless) = (is(Method::Initialize), is(Method::Listen));
        let mut share = Some(share);
        match (front.receive(&mut arrival, message, &mut share), arrival.session) {
            (Ok(Some(exchange)), Some(greeted)) if is_greeting => {
                *session = Some(greeted);
                let (front, caller) = (front.clone(), arrival.caller);
                let answering = self.send_all(exchange, true);
                // Lists change from what they are once the greeting has waited for them.
                let later = async move {
                    answering.await.ok();
                    let now = Caller::new(&front.gateway.current, caller.credential, caller.scope);
                    stream::iter(now.map(|caller| front.notifications(caller, greeted))).flatten()
                };
                self.send_all(Box::pin(stream::once(later).flatten()), false);
            }
            (Ok(Some(exchange)), _) => drop(self.send_all(exchange, !is_endless)),
            (Ok(None), _) => {}
            (Err(refused), _) => {
                // It is load until the client has made room for it.
                let refusal = stream::iter([Outgoing::Answer(refused.into())]);
                self.send_all(
                    refusal.inspect(move |_| {
                        let _held = &share;
                    }),
                    true,
                );
            }
        }
        Ok(())
    }

    /// Waits for a client that does not read, so that refusals cannot pile up.
    pub async fn refuse(&self, malformed: Malformed) {
        let refusal = Outgoing::Answer(malformed.into()).to_bytes(self.framing);
        self.out.send(self.front.capacity.hold(refusal)).await.ok();
    }

    fn send_all(
        &self,
        mut messages: impl Stream<Item = Outgoing> + Unpin + Send + 'static,
        is_awaited: bool,
    ) -> JoinHandle<Option<()>> {
        let (out, framing, capacity) =
            (self.out.clone(), self.framing, self.front.capacity.clone());
        let counted = is_awaited.then(|| self.calls.token());
        tokio::spawn(self.gone.clone().run_until_cancelled_owned(async move {
            let _counted = counted;
            while let Some(outgoing) = messages.next().await {
                let Ok(slot) = out.reserve().await else { return };
                slot.send(capacity.hold(outgoing.to_bytes(framing)));
            }
        }))
    }

    pub async fn finish_calls(&self) {
        self.calls.close();
        self.calls.wait().await;
    }
}

impl Drop for Duplex {
    fn drop(&mut self) {
        self.gone.cancel();
        self.front.sessions.end_and_forget(self.id);
        self.front.gateway.end_session(self.id);
    }
}
