//! Requests and notifications over one transport, before and after the handshake.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytesize::ByteSize;
use futures_util::FutureExt;
use http::HeaderMap;
use parking_lot::{Mutex, Once};
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::instance::Instance;
use super::legacy_sse::Poster;
use super::mux::{Mux, Reply, own_id};
use super::pipe::Writer;
use super::streamable::{Streamable, no_answer};
use crate::protocol::{
    Abilities, CallError, Feature, Frame, Json, Message, Method, Object, Outcome, Outline, Peer,
    Revision, RpcError, clip, code, meta, split_batch,
};

const MAX_OPEN_QUESTIONS: usize = 256;
/// A server that asks faster than it reads gets no more answers than this kept for it.
const MAX_UNSENT_ANSWERS: usize = 1024;
/// How long a message that expects no answer may take to leave.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

/// A request in no revision in particular.
#[derive(Clone)]
pub struct Request {
    pub method: Method,
    /// Without `_meta`.
    pub params: Object,
    /// What is passed on in `_meta`, apart from what the protocol itself puts there.
    pub meta: Object,
    /// `Mcp-Param-*`, for a modern server on HTTP.
    pub headers: HeaderMap,
    /// `None` for Remora's own requests.
    pub peer: Option<Arc<Peer>>,
}

impl Request {
    pub fn new(method: Method, params: Object) -> Self {
        Self { method, params, meta: Object::new(), headers: HeaderMap::new(), peer: None }
    }
}

pub enum Wire {
    Pipe(Writer),
    Streamable(Streamable),
    LegacySse(Poster),
}

pub struct Channel {
    pub wire: Wire,
    pub mux: Mux,
    pub instance: Arc<Instance>,
    /// Set by the handshake.
    pub revision: OnceLock<Revision>,
    /// No new request is taken.
    pub closed: CancellationToken,
    /// The transport's tasks are to end.
    pub ended: CancellationToken,
    /// Something suggests that the server is gone.
    pub doubt: Notify,
    /// A `subscriptions/listen` has been acknowledged.
    pub acknowledged: Notify,
    /// The server's open questions, by its own id, with the id that the caller was given.
    questions: Mutex<HashMap<Json, (u64, Weak<Peer>)>>,
    unsent_answers: Arc<Semaphore>,
    /// Unreadable output is worth one warning. The rest of it is kept with the server's stderr.
    first_skip: Once,
}

/// Tells the server when a caller stops waiting.
struct Ticket<'a> {
    channel: &'a Arc<Channel>,
    id: u64,
    cancellable: bool,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if self.channel.mux.abandon(self.id) && self.cancellable {
            let params = Object::new().with("requestId", self.id);
            self.channel.send_soon(Message::Notification { method: Method::Cancelled, params });
            self.channel.doubt.notify_one();
        }
    }
}

impl Channel {
    pub fn new(wire: Wire, instance: &Arc<Instance>) -> Arc<Self> {
        Arc::new(Self {
            wire,
            mux: Mux::default(),
            instance: instance.clone(),
            revision: OnceLock::new(),
            closed: CancellationToken::new(),
            ended: CancellationToken::new(),
            doubt: Notify::new(),
            acknowledged: Notify::new(),
            questions: Mutex::default(),
            unsent_answers: Arc::new(Semaphore::new(MAX_UNSENT_ANSWERS)),
            first_skip: Once::new(),
        })
    }

    /// Runs `task` until the channel ends.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(task));
    }

    pub fn close(&self, cause: &str) {
        self.mux.close(cause);
        self.closed.cancel();
    }

    pub fn end(&self, cause: &str) {
        self.close(cause);
        self.mux.fail_all(cause);
        self.ended.cancel();
    }

    pub fn message_limit(&self) -> usize {
        self.instance.site.context.limits.load().message_size
    }

    /// Dropping the future cancels the request.
    pub async fn request(self: &Arc<Self>, request: &Request) -> Reply {
        let is_probe = request.method == Method::Discover;
        let revision = self.revision.get().copied().or(is_probe.then_some(Revision::MODERN));
        let is_modern = revision.is_some_and(Revision::is_modern);
        let (id, mut replied) = self.mux.open(request.peer.clone())?;
        // On modern HTTP, hanging up is the cancellation.
        let hangs_up = is_modern && matches!(self.wire, Wire::Streamable(_));
        let cancellable = self.revision.get().is_some() && !hangs_up;
        let mut ticket = Ticket { channel: self, id, cancellable };
        let params = self.params(request, id, is_modern);
        let message = Message::Request { id: id.into(), method: request.method.clone(), params };
        let sending = pin!(async move {
            match &self.wire {
                Wire::Streamable(http) => {
                    http.exchange(self, id, &message, request, revision).await
                }
                Wire::Pipe(writer) => writer.send(self, message).await.map(|()| None),
                Wire::LegacySse(poster) => {
                    Box::pin(poster.send(self, message)).await.map(|()| None)
                }
            }
        });
        let reply = tokio::select! {
            biased;
            sent = sending => match sent {
                Ok(None) => replied.await,
                Ok(Some(body)) => {
                    // This look takes the task's waker away, or the task would wake itself in vain.
                    let earlier = (&mut replied).now_or_never();
                    self.receive(Frame::Whole(body), Some(id));
                    match earlier {
                        Some(reply) => reply,
                        None if self.mux.is_pending(id) => Ok(Err(no_answer())),
                        None => replied.await,
                    }
                }
                Err(error) => {
                    ticket.cancellable &= error.sent;
                    Ok(Err(error))
                }
            },
            reply = &mut replied => reply,
        };
        reply.unwrap_or_else(|_| Err(CallError::sent("the connection was dropped")))
    }

    fn params(&self, request: &Request, id: u64, is_modern: bool) -> Object {
        let (mut params, mut meta) = (request.params.copy_with_room(), request.meta.clone());
        let peer = request.peer.as_deref();
        if peer.is_some_and(|peer| peer.progress_token.is_some()) {
            meta.set(meta::PROGRESS_TOKEN, id);
        }
        if is_modern {
            let abilities = peer.map_or(Abilities::NONE, |peer| peer.abilities);
            let abilities = self.instance.site.forwarded(abilities);
            if let Some(level) = peer.and_then(|peer| peer.log_level) {
                meta.set(meta::LOG_LEVEL, Json::of(&level));
            }
            if meta.is_empty() && abilities == Abilities::NONE {
                return params.with("_meta", meta::LEAST);
            }
            meta.set(meta::VERSION, meta::MODERN_VERSION);
            meta.set(meta::CAPABILITIES, abilities.to_json());
            meta.set(meta::CLIENT_INFO, meta::IMPLEMENTATION);
        } else {
            params.remove("inputResponses");
            params.remove("requestState");
        }
        if meta.is_empty() { params } else { params.with("_meta", meta) }
    }

    /// Sends a message without waiting for any answer to it.
    pub async fn send(&self, message: Message) -> Result<(), CallError> {
        match &self.wire {
            Wire::Pipe(writer) => writer.send(self, message).await,
            Wire::Streamable(http) => http.send(self, message).await,
            Wire::LegacySse(poster) => poster.send(self, message).await,
        }
    }

    fn send_soon(self: &Arc<Self>, message: Message) {
        let channel = self.clone();
        self.spawn(async move { drop(timeout(SEND_TIMEOUT, channel.send(message)).await) });
    }

    fn answer_soon(self: &Arc<Self>, id: &Json, outcome: Outcome) {
        let Ok(permit) = self.unsent_answers.clone().try_acquire_owned() else { return };
        let (channel, answer) = (self.clone(), Message::response(id.detached(), outcome));
        self.spawn(async move {
            timeout(SEND_TIMEOUT, channel.send(answer)).await.ok();
            drop(permit);
        });
    }

    /// Takes what the server sent. `parent` is the request on whose own stream it came.
    pub fn receive(self: &Arc<Self>, frame: Frame, parent: Option<u64>) {
        let bytes = match frame {
            Frame::Whole(bytes) if bytes.trim_ascii().is_empty() => return,
            Frame::Whole(bytes) => bytes,
            Frame::TooLong(outline) => {
                let limit = ByteSize(self.message_limit() as u64);
                let fault = format!("is larger than limits.message_size ({limit})");
                return self.skip(outline, parent, &fault, "");
            }
        };
        match Message::parse(&bytes) {
            Ok(message) => self.handle(message, parent),
            Err(malformed) => match split_batch(&bytes) {
                Some(Ok(batch)) => (batch.iter().flat_map(Message::parse))
                    .for_each(|message| self.handle(message, parent)),
                _ => {
                    let fault = format!("is not JSON-RPC ({})", malformed.error.message);
                    self.skip(
                        Outline::of(&bytes),
                        parent,
                        &fault,
                        &String::from_utf8_lossy(&bytes),
                    );
                }
            },
        }
    }

    /// Fails the request that an unreadable message answers, if that much can be told.
    fn skip(&self, outline: Outline, parent: Option<u64>, fault: &str, text: &str) {
        let id = outline.id.as_ref().and_then(own_id).or(parent).filter(|_| outline.is_answer);
        let error = CallError::sent(format!("the answer {fault}"));
        if !id.is_some_and(|id| self.mux.answer(id, Err(error))) {
            let site = &self.instance.site;
            let line = format!("skipped output that {fault}: {}", clip(&site.redact(text)));
            self.first_skip.call_once(|| tracing::warn!(server = &*site.job.server, "{line}"));
            site.log(&line);
        }
    }

    pub fn handle(self: &Arc<Self>, message: Message, parent: Option<u64>) {
        match message {
            Message::Response { id, outcome } => {
                let named = id.as_ref().and_then(own_id);
                // An error about the request as a whole may carry no id, or a made-up one.
                if let Some(id) = parent.filter(|_| outcome.is_err()).or(named)
                    && parent.is_none_or(|parent| parent == id)
                {
                    self.mux.answer(id, Ok(outcome));
                }
            }
            Message::Request { id, method: Method::Ping, .. } => {
                self.answer_soon(&id, Ok(Object::new()));
            }
            Message::Request { id, method, params } => {
                if let Err(refusal) = self.ask(&id, method, params, parent) {
                    self.answer_soon(&id, Err(refusal));
                }
            }
            Message::Notification { method, params } => self.note(method, params, parent),
        }
    }

    fn caller(&self, parent: Option<u64>) -> Option<Arc<Peer>> {
        match parent {
            Some(id) => self.mux.caller(id),
            None if self.instance.is_dedicated() => self.mux.sole_caller(),
            None => None,
        }
    }

    fn note(&self, method: Method, params: Object, parent: Option<u64>) {
        match method {
            Method::Progress => self.mux.progress(params),
            Method::Log => {
                let params = self.conceal_member(params, "data");
                match self.caller(parent) {
                    Some(peer) => peer.log(params),
                    None => self.instance.site.log(&params.to_json().to_string()),
                }
            }
            Method::ElicitationComplete => {
                if let Some(peer) = self.caller(parent)
                    && peer.revision == Revision::V2025_11_25
                {
                    peer.notify(method, params);
                }
            }
            Method::Cancelled => {
                params.get("requestId").into_iter().for_each(|id| self.withdraw(id))
            }
            Method::Acknowledged => self.acknowledged.notify_waiters(),
            Method::ResourceUpdated => self.instance.subscribers.deliver(params),
            _ if Feature::ALL.iter().any(|feature| feature.changed() == method) => {
                self.instance.mark_stale();
            }
            _ => {}
        }
    }

    fn ask(
        self: &Arc<Self>,
        id: &Json,
        method: Method,
        params: Object,
        parent: Option<u64>,
    ) -> Result<(), RpcError> {
        let site = &self.instance.site;
        let needed = Abilities::needed_for(&method, &params);
        if needed.is_none_or(|needed| site.forwarded(needed) != needed) {
            return Err(RpcError::method_not_found(method.as_str()));
        }
        let mut questions = self.questions.lock();
        let Some(peer) = self.caller(parent).filter(|_| questions.len() < MAX_OPEN_QUESTIONS)
        else {
            let reason = "The gateway cannot tell which client this question is for; \
                          give the server `isolation: user` or `isolation: session`";
            site.log(&format!("refused {}: {reason}", method.as_str()));
            return Err(RpcError::new(code::METHOD_NOT_FOUND, reason));
        };
        let (theirs, answered) = peer.ask(method, params)?;
        let (channel, id) = (self.clone(), id.detached());
        questions.insert(id.clone(), (theirs, Arc::downgrade(&peer)));
        let patience = site.context.limits.load().call_timeout;
        self.spawn(async move {
            let unanswered = || Err(RpcError::new(code::INTERNAL, "The client did not answer"));
            let answer = timeout(patience, answered).await.ok().and_then(Result::ok);
            if channel.questions.lock().remove(&id).is_some() {
                channel.send_soon(Message::response(id, answer.unwrap_or_else(unanswered)));
            }
        });
        Ok(())
    }

    /// The server takes back a question or, in the modern revision, ends a listen.
    fn withdraw(&self, id: &Json) {
        if let Some((theirs, peer)) = self.questions.lock().remove(id) {
            if let Some(peer) = peer.upgrade().filter(|peer| !peer.revision.is_modern()) {
                peer.notify(Method::Cancelled, Object::new().with("requestId", theirs));
            }
        } else if self.revision.get().is_some_and(|revision| revision.is_modern())
            && let Some(id) = own_id(id).filter(|&id| self.mux.caller(id).is_none())
        {
            let ended: Outcome = Ok(Object::new());
            self.mux.answer(id, Ok(ended));
        }
    }
}
