//! A request to a server, and how its parameters are written in each revision.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::HeaderMap;

use super::settings::ChannelSettings;
use super::state::ChannelState;
use crate::capacity::Share;
use crate::outbound::Requester;
use crate::protocol::{Abilities, Json, Message, Method, Object, Peer, Revision, meta};

/// A request that is not yet tied to a revision or an id.
#[derive(Clone)]
pub struct UpstreamRequest {
    pub method: Method,
    /// Without `_meta`.
    pub params: Object,
    /// What is passed on in `_meta`, apart from what the protocol itself puts there.
    pub meta: Object,
    /// `Mcp-Param-*`, for a modern server on HTTP.
    pub headers: HeaderMap,
    /// The caller. `None` for Remora's own requests.
    pub peer: Option<Arc<Peer>>,
    /// It calls a tool that a server of 2025-11-25 runs only as a task.
    pub requires_task: bool,
}

impl UpstreamRequest {
    /// A request of Remora's own.
    pub fn new(method: Method, params: Object) -> Self {
        let (meta, headers) = (Object::new(), HeaderMap::new());
        Self { method, params, meta, headers, peer: None, requires_task: false }
    }

    /// A request about the task that the server knows as `id`.
    pub fn about_task(method: Method, id: &str, peer: Option<Arc<Peer>>) -> Self {
        Self { peer, ..Self::new(method, Object::new().with("taskId", id)) }
    }

    /// The share that is charged for this request and its answer.
    pub(super) fn memory<'a>(&'a self, settings: &'a ChannelSettings) -> &'a Share {
        self.peer.as_ref().map_or(&settings.memory, |peer| &peer.memory)
    }

    pub(super) fn requester(&self, settings: &ChannelSettings) -> Requester {
        if self.peer.is_some() { settings.caller_requester() } else { settings.own_requester() }
    }

    /// `revision` is `None` before the handshake has negotiated one.
    pub(super) fn to_message(
        &self,
        id: u64,
        revision: Option<Revision>,
        state: &ChannelState,
    ) -> Message {
        let params = if revision.is_some_and(Revision::is_modern) {
            self.modern_params(id, state)
        } else {
            self.legacy_params(id)
        };
        Message::Request { id: id.into(), method: self.method.clone(), params }
    }

    /// The `params` for a modern server, to which every request describes its client.
    fn modern_params(&self, id: u64, state: &ChannelState) -> Object {
        let params = self.params.clone_with_spare_capacity();
        let mut meta = self.meta_with_progress_token(id);
        let mut abilities = Abilities::NONE;
        if let Some(peer) = &self.peer {
            abilities = state.settings.forwarded(peer.abilities);
            if let Some(level) = peer.log_level {
                meta.set(meta::LOG_LEVEL, Json::of(&level));
            }
        }
        abilities = if self.declares_tasks(abilities, state) {
            abilities.with(Abilities::TASKS)
        } else {
            abilities.without(Abilities::TASKS)
        };
        // The usual case has a constant, which saves building the object.
        if meta.is_empty() && abilities == Abilities::NONE {
            return params.with("_meta", meta::ONLY_REQUIRED_KEYS);
        }
        meta.set(meta::VERSION, meta::MODERN_VERSION);
        // A request of Remora's own may have declared some.
        if self.peer.is_some() || !meta.has(meta::CAPABILITIES) {
            meta.set(meta::CAPABILITIES, abilities.to_json());
        }
        meta.set(meta::CLIENT_INFO, meta::IMPLEMENTATION);
        params.with("_meta", meta)
    }

    /// Remora polls for a caller who lacks the extension. Calling without it first would not do:
    /// some servers start the task, and only then refuse the call.
    fn declares_tasks(&self, callers: Abilities, state: &ChannelState) -> bool {
        match &self.method {
            Method::CallTool => callers.has(Abilities::TASKS) || state.has_tasks.load(Relaxed),
            Method::Listen => {
                self.params.object("notifications").is_some_and(|all| all.has("taskIds"))
            }
            method => method.is_about_task(),
        }
    }

    /// The `params` for a legacy server, without the members that only the modern revision has.
    fn legacy_params(&self, id: u64) -> Object {
        let mut params = self.params.clone_with_spare_capacity();
        params.remove("inputResponses");
        params.remove("requestState");
        let meta = self.meta_with_progress_token(id);
        if meta.is_empty() { params } else { params.with("_meta", meta) }
    }

    /// Different callers pick the same progress tokens, so the server gets the request's id. A call
    /// whose progress outlasts its request has been given another id already.
    fn meta_with_progress_token(&self, id: u64) -> Object {
        let mut meta = self.meta.clone();
        if self.peer.as_ref().is_some_and(|peer| peer.progress_token.is_some())
            && !meta.has(meta::PROGRESS_TOKEN)
        {
            meta.set(meta::PROGRESS_TOKEN, id);
        }
        meta
    }
}
