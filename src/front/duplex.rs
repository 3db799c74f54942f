//! One client on a connection of its own, where all answers share one way back: stdio, legacy SSE.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::capacity::{Capacity, Counted, Permit};
use super::context::MessageContext;
use super::exchange::Exchange;
use super::outgoing::{Framing, Outgoing};
use super::session::{Session, random_id};
use super::shared::Front;
use crate::capacity::offloadable;
use crate::dispatch::Caller;
use crate::protocol::{Malformed, Message, Method, split_batch};
use crate::telemetry::RequestStatus;
use crate::upstream::Owner;

const MAX_QUEUED_MESSAGES: usize = 16;

/// Runs each request in a task of its own. Dropping it cancels them, and ends the session.
pub struct Duplex {
    front: Arc<Front>,
    /// Also the id of the session, if the client opens one.
    id: u64,
    /// Known from the first message on.
    owner: OnceLock<Owner>,
    session: Mutex<Option<Session>>,
    outbox: Outbox,
    /// The tasks that a clean shutdown waits for. Notification streams never end, and are left out.
    calls: TaskTracker,
    dropped: CancellationToken,
}

impl Duplex {
    /// The receiver yields the framed messages that the transport must write.
    pub fn new(front: &Arc<Front>, framing: Framing) -> (Self, mpsc::Receiver<Counted<Vec<u8>>>) {
        let (queue, receiver) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let duplex = Self {
            front: front.clone(),
            id: random_id(),
            owner: OnceLock::new(),
            session: Mutex::default(),
            outbox: Outbox { queue, framing, capacity: front.capacity.clone() },
            calls: TaskTracker::new(),
            dropped: CancellationToken::new(),
        };
        (duplex, receiver)
    }

    /// Takes one message or batch. If it is unreadable, the transport must send the error.
    pub fn receive(
        &self,
        caller: Caller,
        address: Option<SocketAddr>,
        bytes: &Bytes,
        permit: Permit,
    ) -> Result<(), Malformed> {
        self.owner.get_or_init(|| caller.owner());
        // Locked throughout, so that a message cannot overtake the `initialize` before it.
        let mut session = self.session.lock();
        let mut context = MessageContext {
            caller,
            session: *session,
            log_level: self.front.sessions.touch(self.id).unwrap_or_default(),
            connection_id: Some(self.id),
            headers: None,
            address,
        };
        let received = match split_batch(bytes) {
            Some(Ok(messages)) => self.receive_batch(&mut context, &messages, permit),
            Some(Err(malformed)) => Err(malformed),
            None => Message::parse(bytes)
                .map(|message| self.receive_message(&mut context, message, permit)),
        };
        *session = context.session;
        if let Err(malformed) = &received {
            let principal = Some(&*context.caller.principal);
            self.front.record_refusal(principal, address, RequestStatus::Error, &malformed.error);
        }
        received
    }

    /// Waits while the client does not read, so that errors cannot pile up.
    pub async fn send_error(&self, malformed: Malformed) {
        let bytes = self.outbox.frame(&Outgoing::Answer(malformed.into()));
        self.outbox.queue.send(bytes).await.ok();
    }

    pub async fn wait_for_calls(&self) {
        self.calls.close();
        self.calls.wait().await;
    }

    fn receive_batch(
        &self,
        context: &mut MessageContext,
        messages: &[Bytes],
        permit: Permit,
    ) -> Result<(), Malformed> {
        let batch = self.front.receive_batch(context, messages, permit)?;
        self.spawn(self.calls.track_future(self.outbox.clone().send_all(batch)));
        Ok(())
    }

    fn receive_message(&self, context: &mut MessageContext, message: Message, permit: Permit) {
        let is_initialize = matches!(message, Message::Request { method: Method::Initialize, .. });
        let is_listen = matches!(message, Message::Request { method: Method::Listen, .. });
        let mut exchange = match self.front.receive(context, message) {
            Ok(Some(exchange)) => exchange,
            Ok(None) => return,
            Err(malformed) => return self.spawn_error(malformed, permit),
        };
        exchange.hold(permit);
        let answer = self.outbox.clone().send_all(exchange);
        if is_listen {
            self.spawn(answer);
        } else if is_initialize && let Some(session) = context.session {
            let answer = self.calls.track_future(answer);
            let notify = self.send_notifications(&context.caller, session);
            self.spawn(async move {
                answer.await;
                notify.await;
            });
        } else {
            self.spawn(self.calls.track_future(answer));
        }
    }

    /// The request counts against the capacity until its error has found room in the queue.
    fn spawn_error(&self, malformed: Malformed, permit: Permit) {
        let outbox = self.outbox.clone();
        self.spawn(self.calls.track_future(async move {
            outbox.send_all(stream::iter([Outgoing::Answer(malformed.into())])).await;
            drop(permit);
        }));
    }

    /// Sends the session's notifications, from the table that is current at the first poll.
    ///
    /// Poll it after `initialize`, which waits for the servers' lists. Otherwise their arrival
    /// would be announced as a change.
    fn send_notifications(
        &self,
        caller: &Caller,
        session: Session,
    ) -> impl Future<Output = ()> + use<> {
        let front = self.front.clone();
        let outbox = self.outbox.clone();
        let credential = caller.credential.clone();
        let scope = caller.scope.clone();
        async move {
            if let Ok(caller) = Caller::new(&front.gateway.table, credential, scope) {
                outbox.send_all(Exchange::for_notifications(&front, caller, session)).await;
            }
        }
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(offloadable(self.dropped.clone().run_until_cancelled_owned(task)));
    }
}

impl Drop for Duplex {
    fn drop(&mut self) {
        self.dropped.cancel();
        let Some(owner) = self.owner.take() else { return };
        self.front.end_session(owner, self.id, "its connection closed");
        // The session has no token by which its client could come back.
        self.front.sessions.remove(self.id);
    }
}

/// The queue of what is to be written to the client.
#[derive(Clone)]
struct Outbox {
    queue: mpsc::Sender<Counted<Vec<u8>>>,
    framing: Framing,
    capacity: Capacity,
}

impl Outbox {
    fn frame(&self, outgoing: &Outgoing) -> Counted<Vec<u8>> {
        self.capacity.count(outgoing.to_bytes(self.framing))
    }

    async fn send_all(self, mut messages: impl Stream<Item = Outgoing> + Unpin) {
        while let Some(outgoing) = messages.next().await {
            // Framing copies the message, so it waits until there is room for the copy.
            let Ok(slot) = self.queue.reserve().await else { return };
            slot.send(self.frame(&outgoing));
        }
    }
}
