//! A channel together with what its server said in the handshake, and making calls on it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytesize::ByteSize;
use tokio::sync::{Mutex, OnceCell, mpsc, oneshot};
use tokio::time::timeout;

use super::greeting::{Greeting, PROBE_TIMEOUT, initialize};
use super::legacy_task;
use super::pagination::{ListSource, fetch_list};
use crate::capacity::Share;
use crate::outbound::Client;
use crate::protocol::headers::ParamHeaders;
use crate::protocol::{Abilities, Listing, Method, Object, Revision, RpcError, clip, code, tasks};
use crate::upstream::loops::Gateways;
use crate::upstream::transport::{Channel, CloseReason, UpstreamReply, UpstreamRequest};

const SET_LEVEL_TIMEOUT: Duration = Duration::from_secs(2);
/// For each of the capabilities and the instructions.
const MAX_GREETING_BYTES: usize = 256 << 10;

/// Owns its channel: dropping the connection ends it.
pub struct Connection {
    pub channel: Arc<Channel>,
    /// For a server on HTTP, the client with which to open another session.
    pub client: Option<Client>,
    pub capabilities: Object,
    pub instructions: Option<String>,
    /// Its own id, if the server is a gateway.
    pub gateways: Gateways,
    /// About what has been left out of the above.
    pub warnings: Vec<String>,
    /// Locked until a `subscriptions/listen` is acknowledged, so that none gets another's answer.
    pub(super) opening_listen: Mutex<()>,
    /// Set once the first caller who wants logs has had them enabled.
    logs_enabled: OnceCell<()>,
    /// The cached result of [`Connection::legacy_offers_more`].
    legacy_offers_more: OnceCell<bool>,
    /// Set if it can have a twin.
    pub twin_requests: OnceLock<mpsc::Sender<TwinRequest>>,
}

/// Asks for a legacy connection's *twin*: a second one, which does not declare MCP Apps.
pub struct TwinRequest {
    pub purpose: TwinUse,
    /// Dropped if there is none.
    pub reply: oneshot::Sender<Arc<Connection>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TwinUse {
    Call,
    List,
    ListIfOpen,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.channel.state.end(&CloseReason::new("the connection was closed"));
    }
}

impl Connection {
    /// It is made before the handshake, so that one which fails or is cancelled ends the channel.
    pub(super) fn new(channel: Arc<Channel>, client: Option<&Client>) -> Self {
        Self {
            channel,
            client: client.cloned(),
            capabilities: Object::new(),
            instructions: None,
            gateways: Gateways::default(),
            warnings: Vec::new(),
            opening_listen: Mutex::default(),
            logs_enabled: OnceCell::new(),
            legacy_offers_more: OnceCell::new(),
            twin_requests: OnceLock::new(),
        }
    }

    /// Prepares for another `initialize` after a refused handshake. False if there can be none.
    pub(super) async fn start_over(&mut self) -> bool {
        if self.channel.is_streamable()
            && let Some(client) = &self.client
        {
            // The server may have opened a session all the same.
            self.channel.delete_session().await;
            let channel = Channel::streamable(client, &self.channel.state.settings);
            *self = Self::new(channel, Some(client));
        }
        self.channel.state.revision().is_none()
    }

    pub(super) fn set_greeting(&mut self, Greeting { revision, mut result }: Greeting) {
        self.channel.state.set_revision(revision);
        self.gateways = Gateways::of_result(&result);
        for key in ["capabilities", "instructions"] {
            if result.get(key).is_some_and(|value| value.as_bytes().len() > MAX_GREETING_BYTES) {
                result.remove(key);
                let limit = ByteSize(MAX_GREETING_BYTES as u64);
                self.warnings.push(format!("its {key} are left out: they are larger than {limit}"));
            }
        }
        if let Some(capabilities) = result.get("capabilities") {
            self.capabilities = capabilities.detached().small_object().unwrap_or_default();
        }
        self.channel.state.has_tasks.store(tasks::is_declared_in(&self.capabilities), Relaxed);
        self.instructions = result.text("instructions").map(String::from);
    }

    pub fn revision(&self) -> Revision {
        self.channel.state.revision().unwrap_or(Revision::NEWEST_LEGACY)
    }

    pub fn is_closed(&self) -> bool {
        self.channel.state.is_closed()
    }

    pub fn list_source<'a>(&'a self, share: &'a Share) -> ListSource<'a> {
        let (is_gateway, declares_apps) = (!self.gateways.is_empty(), self.revision().is_modern());
        ListSource { channel: &self.channel, is_gateway, declares_apps, share }
    }

    /// Whether a legacy handshake has declared MCP Apps.
    pub fn declares_apps(&self) -> bool {
        !self.revision().is_modern() && self.channel.state.settings.abilities.has(Abilities::APPS)
    }

    /// Its twin, which is opened if need be. `None` if it cannot have one.
    pub async fn twin(&self, purpose: TwinUse) -> Option<Arc<Self>> {
        let (reply, replied) = oneshot::channel();
        self.twin_requests.get()?.send(TwinRequest { purpose, reply }).await.ok()?;
        replied.await.ok()
    }

    /// Sends a caller's request. The rare steps are boxed, to keep every call's future small.
    pub async fn call(&self, request: &UpstreamRequest) -> UpstreamReply {
        if request.peer.as_ref().is_some_and(|peer| peer.log_level.is_some()) {
            self.logs_enabled.get_or_init(|| Box::pin(self.enable_all_logs())).await;
        }
        if request.requires_task && self.has_legacy_tasks() {
            return Box::pin(legacy_task::call_as_task(&self.channel, request)).await;
        }
        let reply = self.channel.request(request).await;
        if let Ok(Err(error)) = &reply {
            let state = &self.channel.state;
            if error.code == code::HEADER_MISMATCH {
                // The tool mirrors other arguments into headers than the catalog says.
                state.settings.events.lists_changed();
                if let Some(retry) = Box::pin(self.with_fresh_headers(request)).await {
                    return Box::pin(self.channel.request(&retry)).await;
                }
            } else if self.may_mean_session_lost(error) {
                state.check_health.notify_one();
            }
        }
        reply
    }

    fn has_legacy_tasks(&self) -> bool {
        self.revision() == Revision::V2025_11_25 && legacy_task::is_offered(&self.capabilities)
    }

    /// The call with the headers that its tool asks for now. `None` if a retry would not differ.
    async fn with_fresh_headers(&self, request: &UpstreamRequest) -> Option<UpstreamRequest> {
        if request.method != Method::CallTool {
            return None;
        }
        let name = request.params.text("name")?;
        let share = &request.peer.as_ref()?.memory;
        let tools = fetch_list(self.list_source(share), Listing::Tools).await;
        let tool = tools
            .entries
            .iter()
            .filter_map(|tool| tool.object().ok())
            .find(|tool| tool.text("name").as_ref() == Some(&name))?;
        let param_headers = ParamHeaders::of(tool.get("inputSchema")?).ok()?;
        let mut retry = request.clone();
        param_headers.write(request.params.get("arguments"), &mut retry.headers);
        (retry.headers != request.headers).then_some(retry)
    }

    /// A legacy session has one log level for all callers, so the server is asked for everything
    /// and each caller's own level is applied on the way out.
    async fn enable_all_logs(&self) {
        if !self.revision().is_modern() && self.capabilities.has("logging") {
            let params = Object::new().with("level", "debug");
            let request = self.channel.own_request(Method::SetLevel, params);
            timeout(SET_LEVEL_TIMEOUT, request).await.ok();
        }
    }

    /// MCP has no error code for a lost session, so the server's wording is all there is to go by.
    pub(super) fn may_mean_session_lost(&self, error: &RpcError) -> bool {
        self.client.is_some() && clip(&error.message).to_lowercase().contains("session")
    }

    /// Whether this modern server has capabilities that only its legacy sessions get. A legacy
    /// client is then better served by such a session.
    pub async fn legacy_offers_more(&self) -> bool {
        *self.legacy_offers_more.get_or_init(|| Box::pin(self.compare_with_legacy())).await
    }

    async fn compare_with_legacy(&self) -> bool {
        let Some(legacy) = self.legacy_capabilities().await else { return false };
        let modern = &self.capabilities;
        let can_subscribe = |capabilities: &Object| {
            capabilities.object("resources").is_some_and(|resources| resources.is_true("subscribe"))
        };
        let only_legacy_has = |name| legacy.has(name) && !modern.has(name);
        (can_subscribe(&legacy) && !can_subscribe(modern))
            || only_legacy_has("logging")
            || only_legacy_has("completions")
    }

    /// Opens a legacy session just to read its capabilities.
    async fn legacy_capabilities(&self) -> Option<Object> {
        let channel = Channel::streamable(self.client.as_ref()?, &self.channel.state.settings);
        let mut trial = Self::new(channel, None);
        let reply = timeout(PROBE_TIMEOUT, initialize(&trial.channel, None)).await.ok()?;
        let greeting = Greeting::from_initialize(reply).ok()?;
        trial.channel.delete_session().await;
        trial.set_greeting(greeting);
        Some(trial.capabilities.clone())
    }
}
