//! The handle through which an upstream reaches the one caller that it is working for.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::meta::PROGRESS_TOKEN;
use super::unique_id::unique_id;
use super::{Abilities, Json, LogLevel, Method, Object, Outcome, Revision, RpcError, code};
use crate::capacity::Share;

/// The limits on what is queued for a caller that reads slowly. At either one, the queued progress
/// notifications are dropped. If that makes no room, so is the new event.
const MAX_QUEUED_BYTES: usize = 4 << 20;
const MAX_QUEUED_EVENTS: usize = 4096;

/// What a server sends to a caller before the result.
pub enum PeerEvent {
    Notification(Method, Object),
    Question(ServerQuestion),
}

/// A server's request for elicitation, sampling or roots, in the middle of a call.
pub struct ServerQuestion {
    /// Not used before, by this process or an earlier one.
    pub id: u64,
    pub method: Method,
    pub params: Object,
    /// Takes the client's response back to the server.
    pub answer: oneshot::Sender<Outcome>,
}

/// The caller of one request: what it supports, which notifications it wants, and the queue of
/// events on their way to it.
pub struct Peer {
    pub revision: Revision,
    pub abilities: Abilities,
    /// Tells one client from another. `None` for a request that belongs to no session.
    pub client: Option<u64>,
    /// The least severe log message that the caller wants, if it has said so.
    pub log_level: Option<LogLevel>,
    /// `None` if the caller wants no progress notifications.
    pub progress_token: Option<Json>,
    /// The caller's share of `limits.memory`.
    pub memory: Share,
    mailbox: Mutex<Mailbox>,
}

/// The part of a [`Peer`] that changes during a call.
#[derive(Default)]
struct Mailbox {
    events: VecDeque<QueuedEvent>,
    /// The sum of the sizes in `events`.
    queued_bytes: usize,
    /// Wakes the task that waits in [`Peer::poll_event`].
    reader: Option<Waker>,
    is_cancelled: bool,
    /// The last progress value that was forwarded, with its offset.
    last_progress: Option<f64>,
    /// Added to progress, so that it keeps rising when a later round counts from zero.
    progress_offset: f64,
}

struct QueuedEvent {
    event: PeerEvent,
    /// The length of its `params` in bytes.
    size: usize,
}

impl Mailbox {
    fn is_full(&self) -> bool {
        self.queued_bytes > MAX_QUEUED_BYTES || self.events.len() >= MAX_QUEUED_EVENTS
    }

    fn drop_queued_progress(&mut self) {
        let is_progress =
            |event: &PeerEvent| matches!(event, PeerEvent::Notification(Method::Progress, _));
        self.events.retain(|queued| !is_progress(&queued.event));
        self.queued_bytes = self.events.iter().map(|queued| queued.size).sum();
    }

    /// Records a server's progress value, and returns what to add so that the caller never sees
    /// progress fall.
    fn record_progress(&mut self, value: f64) -> f64 {
        if let Some(last) = self.last_progress
            && value + self.progress_offset < last
        {
            self.progress_offset = last + 1.0 - value;
        }
        self.last_progress = Some(value + self.progress_offset);
        self.progress_offset
    }

    fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

impl Peer {
    pub fn new(revision: Revision, abilities: Abilities, client: Option<u64>) -> Self {
        Self {
            revision,
            abilities,
            client,
            log_level: None,
            progress_token: None,
            memory: Share::unlimited(),
            mailbox: Mutex::default(),
        }
    }

    /// A peer for Remora's own requests, which wants no notifications and answers no questions.
    pub fn silent() -> Self {
        Self::new(Revision::MODERN, Abilities::NONE, None)
    }

    /// Sets which log messages and progress notifications the caller wants.
    pub fn with_notifications(
        self,
        log_level: Option<LogLevel>,
        progress_token: Option<Json>,
    ) -> Self {
        Self { log_level, progress_token, ..self }
    }

    /// Forwards a server's progress notification under the caller's own token, if it gave one.
    pub fn forward_progress(&self, mut params: Object) {
        let number = |params: &Object, key| params.get(key).and_then(Json::read::<f64>);
        let Some(token) = &self.progress_token else { return };
        let Some(progress) = number(&params, "progress") else { return };
        let offset = self.mailbox.lock().record_progress(progress);
        if offset > 0.0 {
            for key in ["progress", "total"] {
                if let Some(value) = number(&params, key) {
                    params.set(key, Json::of(&(value + offset)));
                }
            }
        }
        self.notify(Method::Progress, params.with(PROGRESS_TOKEN, token.clone()));
    }

    /// Call this before a request is sent again with the answers to its questions. The next
    /// progress value then comes out above all earlier ones, even if the server repeats one.
    pub fn next_round(&self) {
        let mut mailbox = self.mailbox.lock();
        mailbox.last_progress = mailbox.last_progress.map(f64::next_up);
    }

    /// Forwards a server's log message, if the caller wants its level.
    pub fn forward_log(&self, params: Object) {
        let Some(level) = params.get("level").and_then(Json::read::<LogLevel>) else { return };
        let is_wanted = match self.log_level {
            Some(minimum) => level >= minimum,
            // Before 2026-07-28 a client that sets no level gets whatever the server sends.
            None => !self.revision.is_modern(),
        };
        if is_wanted {
            self.notify(Method::Log, params);
        }
    }

    /// Queues a notification for the caller.
    pub fn notify(&self, method: Method, params: Object) {
        let size = params.size_hint();
        self.enqueue(PeerEvent::Notification(method, params), size);
    }

    /// Marks the request as cancelled by its caller, and wakes the reader to drop the call.
    pub fn cancel(&self) {
        let mut mailbox = self.mailbox.lock();
        mailbox.is_cancelled = true;
        mailbox.wake_reader();
    }

    /// Drops the events that the caller has not been sent yet.
    pub fn discard_events(&self) {
        let mut mailbox = self.mailbox.lock();
        mailbox.events.clear();
        mailbox.queued_bytes = 0;
    }

    pub fn is_cancelled(&self) -> bool {
        self.mailbox.lock().is_cancelled
    }

    /// Queues a question, and returns its id and where its answer will arrive. Fails if the caller
    /// cannot answer this kind of question.
    pub fn ask(
        &self,
        method: Method,
        params: Object,
    ) -> Result<(u64, oneshot::Receiver<Outcome>), RpcError> {
        let needed = Abilities::needed_for(&method, &params);
        if !needed.is_some_and(|needed| self.abilities.has(needed)) {
            let message = format!("The calling client does not support {}", method.as_str());
            return Err(RpcError::new(code::METHOD_NOT_FOUND, message));
        }
        let id = unique_id();
        let size = params.size_hint();
        let (answer, answer_receiver) = oneshot::channel();
        self.enqueue(PeerEvent::Question(ServerQuestion { id, method, params, answer }), size);
        Ok((id, answer_receiver))
    }

    fn enqueue(&self, event: PeerEvent, size: usize) {
        let mut mailbox = self.mailbox.lock();
        if mailbox.is_full() {
            mailbox.drop_queued_progress();
        }
        if !mailbox.is_full() {
            mailbox.queued_bytes += size;
            mailbox.events.push_back(QueuedEvent { event, size });
        }
        mailbox.wake_reader();
    }

    /// The next event. The one reader must also check [`Self::is_cancelled`] at each poll.
    pub fn poll_event(&self, cx: &mut Context<'_>) -> Poll<PeerEvent> {
        let mut mailbox = self.mailbox.lock();
        let Some(QueuedEvent { event, size }) = mailbox.events.pop_front() else {
            mailbox.reader = Some(cx.waker().clone());
            // A `cancel` since the reader's own check may have found no waker to wake.
            if mailbox.is_cancelled {
                cx.waker().wake_by_ref();
            }
            return Poll::Pending;
        };
        mailbox.queued_bytes -= size;
        Poll::Ready(event)
    }
}
