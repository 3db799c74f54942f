//! The handle through which an upstream reaches the one caller that it is working for.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::meta::PROGRESS_TOKEN;
use super::unique_id::unique_id;
use super::{Abilities, Json, LogLevel, Method, Object, Outcome, Revision, RpcError, code};
use crate::capacity::{Charge, SMALL_PIECE, Share};

/// The limits on what is queued for a caller that reads slowly. At either one, or when their share
/// of memory is full, the queued progress notifications are dropped. If that makes no room, so is
/// the new event.
const MAX_QUEUED_BYTES: usize = 4 << 20;
const MAX_QUEUED_EVENTS: usize = 4096;
/// What a queued event takes besides its text, for itself and for each member of its `params`.
const EVENT_OVERHEAD: usize = 128;
const MEMBER_OVERHEAD: usize = 64;

/// What a server sends to a caller before the result.
pub enum PeerEvent {
    Notification(Method, Object),
    Question(ServerQuestion),
}

impl PeerEvent {
    fn is_progress(&self) -> bool {
        matches!(self, Self::Notification(Method::Progress, _))
    }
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
    may_hold_progress: bool,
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
    /// The memory that it takes.
    size: usize,
    _charge: Charge,
}

impl Mailbox {
    /// `None` if there is no room. A few small events need none, so that a caller whose share is
    /// full still hears that a list has changed.
    fn charge_for(&self, size: usize, memory: &Share) -> Option<Charge> {
        if self.queued_bytes > MAX_QUEUED_BYTES || self.events.len() >= MAX_QUEUED_EVENTS {
            return None;
        }
        let is_free = self.queued_bytes + size <= SMALL_PIECE;
        memory.charge(if is_free { 0 } else { size }).ok()
    }

    fn drop_queued_progress(&mut self) {
        // Or a flood of logs would have the whole queue searched for each.
        if !std::mem::take(&mut self.may_hold_progress) {
            return;
        }
        self.events.retain(|queued| !queued.event.is_progress());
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

    /// Sets whose share of memory the request takes.
    pub fn charged_to(self, memory: Share) -> Self {
        Self { memory, ..self }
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
        self.enqueue(&params, |params| PeerEvent::Notification(method, params));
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
        let (answer, answer_receiver) = oneshot::channel();
        self.enqueue(&params, |params| {
            PeerEvent::Question(ServerQuestion { id, method, params, answer })
        });
        Ok((id, answer_receiver))
    }

    /// The event gets a copy of `params`, which are slices that keep a whole read buffer alive.
    fn enqueue(&self, params: &Object, make_event: impl FnOnce(Object) -> PeerEvent) {
        let size = params.size_hint() + EVENT_OVERHEAD + MEMBER_OVERHEAD * params.iter().count();
        let copy = params.to_json().object().unwrap_or_default();
        let mut mailbox = self.mailbox.lock();
        let charge = mailbox.charge_for(size, &self.memory).or_else(|| {
            mailbox.drop_queued_progress();
            mailbox.charge_for(size, &self.memory)
        });
        if let Some(charge) = charge {
            let event = make_event(copy);
            mailbox.may_hold_progress |= event.is_progress();
            mailbox.queued_bytes += size;
            mailbox.events.push_back(QueuedEvent { event, size, _charge: charge });
        }
        mailbox.wake_reader();
    }

    /// The next event. The one reader must also check [`Self::is_cancelled`] at each poll.
    pub fn poll_event(&self, cx: &mut Context<'_>) -> Poll<PeerEvent> {
        let mut mailbox = self.mailbox.lock();
        let Some(QueuedEvent { event, size, .. }) = mailbox.events.pop_front() else {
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
