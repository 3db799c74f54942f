//! A channel whose server has introduced itself. Dropping it ends the channel.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use super::catalog::fetch_list;
use super::channel::{Channel, Request, Wire};
use super::handshake::{self, Greeting};
use super::mux::Reply;
use super::streamable::FORGOTTEN;
use crate::outbound::Client;
use crate::protocol::headers::Mirrors;
use crate::protocol::{CallError, Json, Listing, Method, Object, Revision, RpcError, clip, code};

const HEALTH_INTERVAL: Duration = Duration::from_secs(15);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(15);
/// However many calls fail, they cause one check in this time.
const DOUBT_INTERVAL: Duration = Duration::from_millis(100);

pub struct Connection {
    pub channel: Arc<Channel>,
    /// For a server on HTTP, the way to open another session.
    pub client: Option<Client>,
    pub capabilities: Object,
    pub instructions: Option<String>,
    verbose: OnceCell<()>,
    richer_past: OnceCell<bool>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.channel.end("the connection was closed");
    }
}

impl Connection {
    pub fn new(channel: Arc<Channel>, client: Option<&Client>) -> Self {
        Self {
            channel,
            client: client.cloned(),
            capabilities: Object::new(),
            instructions: None,
            verbose: OnceCell::new(),
            richer_past: OnceCell::new(),
        }
    }

    pub fn greeted(&mut self, Greeting { revision, about }: Greeting) {
        self.channel.revision.set(revision).ok();
        let capabilities = about.get("capabilities").and_then(|all| all.detached().object().ok());
        self.capabilities = capabilities.unwrap_or_default();
        self.instructions = about.text("instructions").map(String::from);
    }

    pub fn revision(&self) -> Revision {
        self.channel.revision.get().copied().unwrap_or(Revision::NEWEST_LEGACY)
    }

    pub fn is_closed(&self) -> bool {
        self.channel.closed.is_cancelled()
    }

    /// Whether a legacy client is better served by a legacy session of this modern server.
    pub async fn has_richer_past(&self) -> bool {
        *self.richer_past.get_or_init(|| Box::pin(handshake::has_richer_past(self))).await
    }

    pub async fn ask(&self, method: Method, params: Object) -> Reply {
        self.channel.request(&Request::new(method, params)).await
    }

    pub async fn call(&self, request: &Request) -> Reply {
        if request.peer.as_ref().is_some_and(|peer| peer.log_level.is_some()) {
            self.verbose.get_or_init(|| Box::pin(self.ask_for_every_log())).await;
        }
        let reply = self.channel.request(request).await;
        match &reply {
            // The tool's mirrored headers are no longer what its definition said.
            Ok(Err(error)) if error.code == code::HEADER_MISMATCH => {
                self.channel.instance.mark_stale();
                if let Some(again) = Box::pin(self.with_fresh_headers(request)).await {
                    return Box::pin(self.channel.request(&again)).await;
                }
            }
            Ok(Err(error)) if self.hints_at_lost_session(error) => self.channel.doubt.notify_one(),
            _ => {}
        }
        reply
    }

    /// The call with the headers that its tool asks for now, unless those are what it had.
    async fn with_fresh_headers(&self, request: &Request) -> Option<Request> {
        let name = request.params.text("name").filter(|_| request.method == Method::CallTool)?;
        let (tools, _) = fetch_list(self, Listing::Tools).await;
        let mut tools = tools.iter().flat_map(Json::object);
        let tool = tools.find(|tool| tool.text("name").as_ref() == Some(&name))?;
        let mut again = request.clone();
        let mirrors = Mirrors::of(tool.get("inputSchema")?).ok()?;
        mirrors.write(request.params.get("arguments"), &mut again.headers);
        (again.headers != request.headers).then_some(again)
    }

    /// A legacy session has one level, so each caller's own is applied on the way out.
    async fn ask_for_every_log(&self) {
        if !self.revision().is_modern() && self.capabilities.has("logging") {
            let asking = self.ask(Method::SetLevel, Object::new().with("level", "debug"));
            timeout(Duration::from_secs(2), asking).await.ok();
        }
    }

    fn hints_at_lost_session(&self, error: &RpcError) -> bool {
        self.client.is_some() && clip(&error.message).to_lowercase().contains("session")
    }

    /// Returns, with the cause, once the server is found to be gone.
    pub async fn unhealthy(&self) -> CallError {
        let channel = &self.channel;
        loop {
            sleep(DOUBT_INTERVAL).await;
            timeout(HEALTH_INTERVAL, channel.doubt.notified()).await.ok();
            let method = if self.revision().is_modern() { Method::Discover } else { Method::Ping };
            let mark = channel.mux.last_id();
            match timeout(HEALTH_TIMEOUT, self.ask(method, Object::new())).await {
                Ok(Ok(Err(error))) if self.hints_at_lost_session(&error) => {
                    return CallError::unsent(FORGOTTEN);
                }
                // A server that asks for patience is alive. Any other error is an answer too.
                Ok(Err(error)) if error.status != Some(429) => return error,
                Err(_) if !channel.mux.excuses_silence(mark) => {
                    return CallError::sent("it stopped answering");
                }
                _ => {}
            }
        }
    }

    pub async fn take_leave(&self) {
        if let Wire::Streamable(http) = &self.channel.wire {
            http.take_leave(&self.channel).await;
        }
    }
}
