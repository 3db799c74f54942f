//! Routing each message from a server to whoever it is for.
//!
//! Throughout, `parent` is the id of the request in whose HTTP response a message came. It is
//! `None` on a stream that all requests share, such as stdout.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use bytesize::ByteSize;
use parking_lot::{Mutex, Once};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::conceal::{Concealer, MAX_ERROR_MESSAGE, MAX_TEXT_TO_MASK};
use super::mux::parse_id;
use super::settings::ChannelSettings;
use super::state::ChannelState;
use crate::capacity::{Charge, NoRoom, SMALL_PIECE, keep_with};
use crate::protocol::{
    Abilities, CallError, Feature, Frame, Json, Message, Method, Object, Outcome, Outline, Peer,
    Revision, RpcError, clip, code, outcome_size, split_batch,
};
use crate::secret::{holds_marker, marker_refusal};

/// For one call.
const MAX_OPEN_QUESTIONS: usize = 256;
/// Remora's own answers beyond this are dropped, if a server asks faster than it reads.
const MAX_UNSENT_ANSWERS: usize = 1024;
/// What an open question takes besides its text: a task, and entries here and at the client's end.
const QUESTION_OVERHEAD: usize = 2 << 10;

pub struct Inbox {
    pub state: Arc<ChannelState>,
    pub concealer: Concealer,
    /// By the id that the server gave them.
    questions: Mutex<HashMap<Json, OpenQuestion>>,
    /// Weak, because the channel owns the inbox.
    channel: Weak<dyn BackgroundSender>,
    /// Each of Remora's own answers holds one until it has been sent. A caller's answer needs none.
    answer_permits: Arc<Semaphore>,
    /// Unreadable output gets one warning. After that it is only kept with the server's stderr.
    unreadable_warning: Once,
}

/// A server's request for elicitation, sampling or roots, which a caller has yet to answer.
struct OpenQuestion {
    caller: Weak<Peer>,
    /// The id under which the caller knows the question.
    caller_side_id: u64,
}

/// A frame's bytes and their charge, which can pass to the caller whose answer they turn out to be.
struct ChargedFrame {
    bytes: Bytes,
    /// `None` for a small frame.
    charge: Option<Arc<Mutex<Charge>>>,
}

/// The channel, as far as the inbox needs it to answer a server's requests.
pub trait BackgroundSender: Send + Sync {
    /// Returns at once. `permit` is held until the message has been sent, or has failed to be.
    fn send_in_background(self: Arc<Self>, message: Message, permit: Option<OwnedSemaphorePermit>);
}

impl Inbox {
    pub fn new(
        state: Arc<ChannelState>,
        concealer: Concealer,
        channel: Weak<dyn BackgroundSender>,
    ) -> Self {
        Self {
            state,
            concealer,
            questions: Mutex::default(),
            channel,
            answer_permits: Arc::new(Semaphore::new(MAX_UNSENT_ANSWERS)),
            unreadable_warning: Once::new(),
        }
    }

    /// Takes one line, event or body: a message, a batch, or something unreadable.
    pub async fn receive_frame(self: &Arc<Self>, frame: Frame, parent: Option<u64>) {
        match frame {
            Frame::Whole(bytes) if bytes.trim_ascii().is_empty() => {}
            Frame::Whole(bytes) => {
                if let Some(frame) = self.admit(bytes, parent).await {
                    self.receive_charged(&frame, parent);
                }
            }
            Frame::TooLong(outline) => {
                let limit = ByteSize(self.state.settings.message_limit() as u64);
                let fault = format!("is larger than limits.message_size ({limit})");
                self.skip_unreadable(outline, parent, &fault, "");
            }
            Frame::NoRoom(outline, no_room) => self.skip_for_no_room(outline, parent, no_room),
        }
    }

    /// Takes a body that is charged to the caller of `parent` already.
    pub fn receive_body(self: &Arc<Self>, bytes: Bytes, parent: u64) {
        if !bytes.trim_ascii().is_empty() {
            self.receive_charged(&ChargedFrame { bytes, charge: None }, Some(parent));
        }
    }

    /// Takes a line of the response to `parent`, unless it is only a part of a message.
    pub async fn receive_if_message(self: &Arc<Self>, line: Bytes, parent: u64) -> bool {
        let Some(frame) = self.admit(line, Some(parent)).await else { return true };
        let Ok(message) = Message::parse(&frame.bytes) else { return false };
        self.receive_message(message, Some(parent));
        true
    }

    /// Charges a frame, and moves to a thread that is fit to parse it. `None` if it is skipped.
    async fn admit(&self, bytes: Bytes, parent: Option<u64>) -> Option<ChargedFrame> {
        if bytes.len() <= SMALL_PIECE {
            return Some(ChargedFrame { bytes, charge: None });
        }
        let caller = parent.and_then(|id| self.state.mux.caller(id));
        let memory = caller.as_ref().map_or(&self.state.settings.memory, |peer| &peer.memory);
        match memory.charge(bytes.len()) {
            Ok(charge) => {
                memory.before_work(bytes.len()).await;
                let charge = Arc::new(Mutex::new(charge));
                Some(ChargedFrame { bytes: keep_with(bytes, charge.clone()), charge: Some(charge) })
            }
            Err(no_room) => {
                self.skip_for_no_room(Outline::of(&bytes), parent, no_room);
                None
            }
        }
    }

    fn receive_charged(self: &Arc<Self>, frame: &ChargedFrame, parent: Option<u64>) {
        let bytes = &frame.bytes;
        let malformed = match Message::parse(bytes) {
            Ok(message) => {
                if parent.is_some() || self.charge_its_caller(frame, &message) {
                    self.receive_message(message, parent);
                }
                return;
            }
            Err(malformed) => malformed,
        };
        let malformed = match split_batch(bytes) {
            Some(Ok(batch)) => {
                for message in batch.iter().flat_map(Message::parse) {
                    self.receive_message(message, parent);
                }
                return;
            }
            Some(Err(malformed_batch)) => malformed_batch,
            None => malformed,
        };
        let fault = format!("is not JSON-RPC ({})", malformed.error.message);
        let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_TO_MASK)]);
        self.skip_unreadable(Outline::of(bytes), parent, &fault, &text);
    }

    /// An answer that waits for a slow client must not use up the share of its server. Returns
    /// `false`, and fails the call, if its caller has no room for it.
    fn charge_its_caller(&self, frame: &ChargedFrame, message: &Message) -> bool {
        let mux = &self.state.mux;
        if let (Some(charge), Message::Response { id: Some(id), .. }) = (&frame.charge, message)
            && let Some(id) = parse_id(id)
            && let Some(peer) = mux.caller(id)
            && let Err(no_room) = charge.lock().transfer(&peer.memory)
        {
            mux.complete(id, Err(CallError::answer_dropped(no_room)));
            return false;
        }
        true
    }

    fn skip_for_no_room(&self, outline: Outline, parent: Option<u64>, no_room: NoRoom) {
        self.skip_unreadable(
            outline,
            parent,
            &format!("was dropped, because there is {no_room}"),
            "",
        );
    }

    /// Fails the request that an unreadable message answers, or logs it if there is none.
    fn skip_unreadable(&self, outline: Outline, parent: Option<u64>, fault: &str, text: &str) {
        if outline.is_response
            && let Some(id) = outline.id.as_ref().and_then(parse_id).or(parent)
        {
            let error = CallError::sent(format!("the answer {fault}"));
            if self.state.mux.complete(id, Err(error)) {
                return;
            }
        }
        let settings = &self.state.settings;
        let line = format!("skipped output that {fault}: {}", clip(&self.concealer.redact(text)));
        self.unreadable_warning.call_once(|| settings.events.warn(&line));
        settings.events.log(&line);
    }

    pub fn receive_message(self: &Arc<Self>, message: Message, parent: Option<u64>) {
        match message {
            Message::Response { id, outcome } => self.on_response(id.as_ref(), outcome, parent),
            Message::Request { id, method: Method::Ping, .. } => {
                self.answer(&id, Ok(Object::new()));
            }
            Message::Request { id, method, params } => {
                if let Err(refusal) = self.forward_question(&id, method, params, parent) {
                    self.answer(&id, Err(refusal));
                }
            }
            Message::Notification { method, params } => {
                self.on_notification(method, params, parent);
            }
        }
    }

    fn on_response(&self, id: Option<&Json>, mut outcome: Outcome, parent: Option<u64>) {
        if let Err(error) = &mut outcome
            && error.message.len() > MAX_ERROR_MESSAGE
        {
            error.message = self.concealer.mask_and_cut(&error.message);
        }
        let id = match parent {
            // An error about the request as a whole may carry no id, or a made-up one.
            Some(_) if outcome.is_err() => parent,
            _ => id.and_then(parse_id),
        };
        // One request's HTTP response cannot answer another request.
        if let Some(id) = id
            && parent.is_none_or(|parent| parent == id)
        {
            self.state.mux.complete(id, Ok(outcome));
        }
    }

    fn on_notification(&self, method: Method, params: Object, parent: Option<u64>) {
        let ChannelSettings { events, hider, .. } = &self.state.settings;
        match method {
            Method::Progress => self.state.mux.forward_progress(hider.hide_message(params)),
            Method::Log => {
                let params = hider.hide_message(self.concealer.conceal_member(params, "data"));
                match self.caller(parent) {
                    Some(peer) => peer.forward_log(params),
                    None => events.log(&params.to_json().to_string()),
                }
            }
            Method::ElicitationComplete => {
                if let Some(peer) = self.caller(parent)
                    && peer.revision == Revision::V2025_11_25
                {
                    peer.notify(method, hider.hide_message(params));
                }
            }
            Method::Cancelled => {
                if let Some(id) = params.get("requestId") {
                    self.on_cancelled(id);
                }
            }
            Method::Acknowledged => {
                let filter = params.get("notifications").map(Json::small_object);
                *self.state.honoured_filter.lock() = filter.and_then(Result::ok);
                self.state.listen_acknowledged.notify_waiters();
            }
            Method::TaskChanged => {
                self.state.tasks.announce_change(&params.text("taskId").unwrap_or_default());
            }
            Method::ResourceUpdated => events.resource_updated(params),
            _ if Feature::ALL.iter().any(|feature| feature.changed() == method) => {
                events.lists_changed();
            }
            _ => {}
        }
    }

    /// The server cancels a question or, in the modern revision, ends a `subscriptions/listen`.
    fn on_cancelled(&self, id: &Json) {
        let mux = &self.state.mux;
        if let Some(question) = self.questions.lock().remove(id) {
            if let Some(peer) = question.caller.upgrade()
                && !peer.revision.is_modern()
            {
                let params = Object::new().with("requestId", question.caller_side_id);
                peer.notify(Method::Cancelled, params);
            }
        } else if self.state.revision().is_some_and(Revision::is_modern)
            && let Some(id) = parse_id(id)
            && mux.caller(id).is_none()
        {
            mux.complete(id, Ok(Ok(Object::new())));
        }
    }

    /// The caller that a log message or a question is for, if that can be told for certain.
    fn caller(&self, parent: Option<u64>) -> Option<Arc<Peer>> {
        match parent {
            Some(id) => self.state.mux.caller(id),
            None if self.state.settings.has_one_user() => self.state.mux.sole_caller(),
            None => None,
        }
    }

    /// Passes the server's question to its caller, and the answer back when it comes.
    fn forward_question(
        self: &Arc<Self>,
        id: &Json,
        method: Method,
        params: Object,
        parent: Option<u64>,
    ) -> Result<(), RpcError> {
        let settings = &self.state.settings;
        let needed = Abilities::needed_for(&method, &params);
        if needed.is_none_or(|needed| settings.forwarded(needed) != needed) {
            return Err(RpcError::method_not_found(method.as_str()));
        }
        let params = settings.hider.hide_message(params);
        let mut questions = self.questions.lock();
        let Some(peer) = self.caller(parent) else {
            let reason = "The gateway cannot tell which client this question is for; \
                          give the server `isolation: user` or `isolation: session`";
            settings.events.log(&format!("refused {}: {reason}", method.as_str()));
            return Err(RpcError::new(code::METHOD_NOT_FOUND, reason));
        };
        // Each of its open questions has one weak reference to it.
        if Arc::weak_count(&peer) >= MAX_OPEN_QUESTIONS {
            let reason = format!("This call has {MAX_OPEN_QUESTIONS} open questions already");
            return Err(RpcError::new(code::INTERNAL, reason));
        }
        let charge =
            peer.memory.charge(QUESTION_OVERHEAD + id.as_bytes().len() + params.size_hint())?;
        let (caller_side_id, answered) = peer.ask(method, params)?;
        let id = id.detached();
        let question = OpenQuestion { caller: Arc::downgrade(&peer), caller_side_id };
        questions.insert(id.clone(), question);

        let inbox = self.clone();
        self.state.spawn(async move {
            // It needs no timeout of its own: the sender is dropped when the call ends.
            let answered = answered.await;
            charge.share().before_work(answered.as_ref().map_or(0, outcome_size)).await;
            let outcome = match answered {
                Ok(Ok(answer)) if holds_marker(&answer.to_json()) => {
                    Err(RpcError::invalid_params(marker_refusal("the client's answer")))
                }
                Ok(outcome) => outcome,
                Err(_) => Err(RpcError::new(code::INTERNAL, "The client did not answer")),
            };
            let is_still_open = inbox.questions.lock().remove(&id).is_some();
            if is_still_open {
                inbox.send_answer(id, outcome, None);
            }
        });
        Ok(())
    }

    /// Answers a server's request without involving a caller.
    fn answer(&self, id: &Json, outcome: Outcome) {
        let Ok(permit) = self.answer_permits.clone().try_acquire_owned() else { return };
        self.send_answer(id.detached(), outcome, Some(permit));
    }

    fn send_answer(&self, id: Json, outcome: Outcome, permit: Option<OwnedSemaphorePermit>) {
        if let Some(channel) = self.channel.upgrade() {
            channel.send_in_background(Message::response(id, outcome), permit);
        }
    }
}
