//! Sending requests and notifications over any transport, before and after the handshake.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::conceal::Concealer;
use super::http_status::no_answer;
use super::inbox::{BackgroundSender, Inbox};
use super::legacy_sse::{LegacySseStream, LegacySseTransport};
use super::mux::UpstreamReply;
use super::request::UpstreamRequest;
use super::settings::ChannelSettings;
use super::state::ChannelState;
use super::stdio::{StdioTransport, read_stdout};
use super::streamable::StreamableTransport;
use crate::launch::{ServerInput, ServerOutput};
use crate::outbound::{Client, SessionClient};
use crate::protocol::{CallError, Message, Method, Object, Outcome, Revision, outcome_size};

/// How long a message that expects no answer may take to be sent.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stop waits for such messages.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// JSON-RPC with one server. Its background tasks run until [`ChannelState::end`].
pub struct Channel {
    pub state: Arc<ChannelState>,
    inbox: Arc<Inbox>,
    transport: AnyTransport,
    background_sends: TaskTracker,
}

enum AnyTransport {
    Stdio(StdioTransport),
    Streamable(StreamableTransport),
    LegacySse(LegacySseTransport),
}

/// Cancels a request that is still pending when its future is dropped.
struct CancelOnDrop<'a> {
    channel: &'a Arc<Channel>,
    id: u64,
    /// Whether the server is to be sent `notifications/cancelled`.
    notifies_server: bool,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let state = &self.channel.state;
        let was_pending = state.mux.cancel(self.id);
        if was_pending && self.notifies_server {
            tracing::debug!(server = &*state.settings.server, id = self.id, "cancelling a request");
            let params = Object::new().with("requestId", self.id);
            let cancelled = Message::Notification { method: Method::Cancelled, params };
            self.channel.clone().send_in_background(cancelled, None);
            // The caller may have given up because the server hangs.
            state.check_health.notify_one();
        }
    }
}

impl Channel {
    pub fn stdio(
        stdin: ServerInput,
        stdout: ServerOutput,
        settings: &ChannelSettings,
    ) -> Arc<Self> {
        let concealer = Concealer::Stdio(settings.redactor.clone(), settings.hider.clone());
        let channel = Self::new(settings, concealer, |inbox| {
            AnyTransport::Stdio(StdioTransport::start(stdin, &inbox.state))
        });
        channel.state.spawn(read_stdout(stdout, channel.inbox.clone()));
        channel
    }

    /// Does not contact the server yet.
    pub fn streamable(client: &Client, settings: &ChannelSettings) -> Arc<Self> {
        Self::new(settings, Concealer::Http(client.clone()), |inbox| {
            AnyTransport::Streamable(StreamableTransport::new(client, inbox))
        })
    }

    pub async fn legacy_sse(
        client: &Client,
        settings: &ChannelSettings,
    ) -> Result<Arc<Self>, CallError> {
        let session = SessionClient::new(client.clone());
        let stream = LegacySseStream::open(&session, settings).await?;
        let channel = Self::new(settings, Concealer::Http(client.clone()), |inbox| {
            AnyTransport::LegacySse(LegacySseTransport::new(session, &stream, &inbox.state))
        });
        channel.state.spawn(stream.read_into(channel.inbox.clone()));
        Ok(channel)
    }

    /// `make_transport` must not start reading: the inbox cannot answer until this has returned.
    fn new(
        settings: &ChannelSettings,
        concealer: Concealer,
        make_transport: impl FnOnce(&Arc<Inbox>) -> AnyTransport,
    ) -> Arc<Self> {
        Arc::new_cyclic(|channel: &Weak<Self>| {
            let state = Arc::new(ChannelState::new(settings.clone()));
            let inbox = Arc::new(Inbox::new(state.clone(), concealer, channel.clone()));
            let transport = make_transport(&inbox);
            Self { state, inbox, transport, background_sends: TaskTracker::new() }
        })
    }

    pub fn is_streamable(&self) -> bool {
        matches!(self.transport, AnyTransport::Streamable(_))
    }

    pub fn transport_name(&self) -> &'static str {
        match self.transport {
            AnyTransport::Stdio(_) => "stdio",
            AnyTransport::Streamable(_) => "streamable_http",
            AnyTransport::LegacySse(_) => "legacy_sse",
        }
    }

    /// Sends a request of Remora's own, and waits for its reply.
    pub async fn own_request(self: &Arc<Self>, method: Method, params: Object) -> UpstreamReply {
        self.send_own(&UpstreamRequest::new(method, params)).await
    }

    /// The same, for a request that has a `_meta`.
    pub async fn send_own(self: &Arc<Self>, request: &UpstreamRequest) -> UpstreamReply {
        let mut outcome = self.request(request).await?;
        // Masked before it is cut short for status, which could leave the start of a secret.
        if let Err(error) = &mut outcome {
            error.message = self.inbox.concealer.redact(&error.message).into_owned();
        }
        Ok(outcome)
    }

    /// Sends a request and waits for its reply. Dropping the future cancels the request.
    pub async fn request(self: &Arc<Self>, request: &UpstreamRequest) -> UpstreamReply {
        let negotiated = self.state.revision();
        let revision = match negotiated {
            // The handshake's probe is a modern request, whatever the server turns out to speak.
            None if request.method == Method::Discover => Some(Revision::MODERN),
            _ => negotiated,
        };
        let is_modern = revision.is_some_and(Revision::is_modern);
        let memory = request.memory(&self.state.settings);
        // Writing it into `params` makes a copy, which is kept until the answer comes.
        let _meta = memory.charge_piece(request.meta.size_hint())?;
        memory.before_work(request.params.size_hint() + request.meta.size_hint()).await;
        let (id, mut replied) = self.state.mux.register(request.peer.clone())?;
        // On modern HTTP, closing the connection is the cancellation.
        let cancels_by_closing = is_modern && self.is_streamable();
        let notifies_server = negotiated.is_some() && !cancels_by_closing;
        let mut cancel_on_drop = CancelOnDrop { channel: self, id, notifies_server };

        let message = request.to_message(id, revision, &self.state);
        // Yields the response's body if Streamable HTTP returned it in one piece.
        let sending = pin!(async move {
            match &self.transport {
                AnyTransport::Streamable(http) => {
                    http.exchange(id, &message, request, revision).await
                }
                AnyTransport::Stdio(stdio) => stdio.send(message, memory).await.map(|()| None),
                // Boxed, so that the rare transport does not enlarge every call's future.
                AnyTransport::LegacySse(sse) => {
                    let requester = request.requester(&self.state.settings);
                    Box::pin(sse.send(requester, message, memory)).await.map(|()| None)
                }
            }
        });
        let reply = tokio::select! {
            biased;
            sent = sending => match sent {
                Ok(None) => replied.await,
                Ok(Some(body)) => {
                    // Poll `replied` with a no-op waker first. `receive_body` completes that
                    // oneshot, which would otherwise wake this running task for one useless poll.
                    let earlier_reply = (&mut replied).now_or_never();
                    self.inbox.receive_body(body, id);
                    match earlier_reply {
                        Some(reply) => reply,
                        None if self.state.mux.is_pending(id) => Ok(Err(no_answer())),
                        None => replied.await,
                    }
                }
                Err(error) => {
                    cancel_on_drop.notifies_server &= error.sent;
                    Ok(Err(error))
                }
            },
            reply = &mut replied => reply,
        };
        let outcome =
            reply.unwrap_or_else(|_| Err(CallError::sent("the connection was dropped")))?;
        // What follows looks through all of it for credentials, and copies it.
        memory.before_work(outcome_size(&outcome)).await;
        Ok(outcome)
    }

    /// Sends a request whose answer is of no interest, and returns at once.
    pub fn request_in_background(self: &Arc<Self>, request: UpstreamRequest) {
        let channel = self.clone();
        self.state.spawn(self.background_sends.track_future(async move {
            timeout(SEND_TIMEOUT, channel.request(&request)).await.ok();
        }));
    }

    /// Sends a notification or a response.
    pub async fn send(&self, message: Message) -> Result<(), CallError> {
        let memory = &self.state.settings.memory;
        memory.before_work(message.size_hint()).await;
        let requester = match message {
            // It may be a caller's answer to a question.
            Message::Response { .. } => self.state.settings.caller_requester(),
            _ => self.state.settings.own_requester(),
        };
        match &self.transport {
            AnyTransport::Stdio(stdio) => stdio.send(message, memory).await,
            AnyTransport::Streamable(http) => http.send(requester, message, memory).await,
            AnyTransport::LegacySse(sse) => sse.send(requester, message, memory).await,
        }
    }

    /// Keeps the GET stream of a Streamable HTTP session open. Other transports have none.
    ///
    /// The future completes when the first attempt to open it has succeeded or failed.
    pub fn open_session_stream(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let (attempted, first_attempt) = oneshot::channel();
        let channel = self.clone();
        self.state.spawn(async move {
            if let AnyTransport::Streamable(http) = &channel.transport {
                http.keep_session_stream_open(attempted).await;
            }
        });
        first_attempt.map(drop)
    }

    /// Waits briefly for the messages that are on their way, such as a last call's cancellation.
    pub async fn flush(&self) {
        let flushed = async {
            self.background_sends.close();
            self.background_sends.wait().await;
            if let AnyTransport::Stdio(stdio) = &self.transport {
                stdio.until_queue_is_empty().await;
            }
        };
        timeout(FLUSH_TIMEOUT, flushed).await.ok();
    }

    /// Tells a Streamable HTTP server that the session is over. Other transports need not.
    pub async fn delete_session(&self) {
        if let AnyTransport::Streamable(http) = &self.transport {
            http.delete_session().await;
        }
    }

    /// Masks this channel's secrets in an outcome that is a failure.
    pub fn conceal(&self, outcome: Outcome) -> Outcome {
        self.inbox.concealer.conceal_outcome(outcome)
    }

    /// The same for what a task says of itself.
    pub fn conceal_task(&self, task: Object) -> Object {
        self.inbox.concealer.conceal_task(task)
    }
}

impl BackgroundSender for Channel {
    fn send_in_background(self: Arc<Self>, message: Message, permit: Option<OwnedSemaphorePermit>) {
        let channel = self.clone();
        self.state.spawn(self.background_sends.track_future(async move {
            timeout(SEND_TIMEOUT, channel.send(message)).await.ok();
            drop(permit);
        }));
    }
}
