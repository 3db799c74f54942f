//! What the bridge remembers of earlier messages, to write headers and to restore a lost session.

use std::collections::{BTreeMap, HashMap};

use http::{HeaderMap, HeaderValue};

use crate::protocol::headers::{self, ParamHeaders};
use crate::protocol::{Feature, Json, Message, Method, Object, Revision, meta};

#[derive(Default)]
pub struct SessionMemory {
    /// A legacy client's `Mcp-Session-Id`.
    pub token: Option<HeaderValue>,
    revision: Option<Revision>,
    server_capabilities: Object,
    /// To open a new session, if the gateway comes back with another key.
    initialize: Option<SavedRequest>,
    /// What a restart makes the gateway forget: each subscription under its URI, and the log level
    /// under `None`.
    settings: BTreeMap<Option<String>, SavedRequest>,
    /// By tool name, the arguments that a modern call must repeat in `Mcp-Param-*` headers.
    param_headers: HashMap<String, ParamHeaders>,
}

/// A request of the client's that the bridge may send again.
struct SavedRequest {
    method: Method,
    params: Object,
}

impl SavedRequest {
    fn to_message(&self) -> Message {
        let method = self.method.clone();
        Message::Request { id: "bridge".into(), method, params: self.params.clone() }
    }
}

impl SessionMemory {
    pub fn server_offers(&self, feature: Feature) -> bool {
        self.server_capabilities.has(feature.capability())
    }

    pub fn initialize_request(&self) -> Option<Message> {
        self.initialize.as_ref().map(SavedRequest::to_message)
    }

    /// The requests that restore the log level and the subscriptions.
    pub fn settings_requests(&self) -> Vec<Message> {
        self.settings.values().map(SavedRequest::to_message).collect()
    }

    /// Keeps what later messages need from a request that has succeeded.
    pub fn remember(&mut self, request: &Message, result: &Object) {
        let Message::Request { method, params, .. } = request else { return };
        let saved = || SavedRequest { method: method.clone(), params: params.clone() };
        let uri = params.text("uri").map(String::from);
        match method {
            Method::Initialize => {
                let revision = result.text("protocolVersion");
                self.revision = revision.and_then(|name| Revision::parse(&name));
                self.server_capabilities = result.object("capabilities").unwrap_or_default();
                self.initialize = Some(saved());
            }
            Method::SetLevel | Method::Subscribe => {
                self.settings.insert(uri, saved());
            }
            Method::Unsubscribe => {
                self.settings.remove(&uri);
            }
            Method::ListTools => {
                let tools = result.get("tools").and_then(Json::items).unwrap_or_default();
                self.param_headers =
                    tools.filter_map(|tool| name_and_param_headers(&tool)).collect();
            }
            _ => {}
        }
    }

    /// A request that names its revision gets the modern headers, and all else the session's.
    pub fn add_headers(&self, message: Option<&Message>, header_map: &mut HeaderMap) {
        if let Some(request @ Message::Request { method, params, .. }) = message
            && let Some(revision) = named_revision(request)
        {
            header_map.insert(headers::VERSION, headers::encode(&revision));
            headers::mirror(method, params, header_map);
            if *method == Method::CallTool
                && let Some(name) = params.text("name")
                && let Some(param_headers) = self.param_headers.get(&*name)
            {
                param_headers.write(params.get("arguments"), header_map);
            }
            return;
        }
        if let Some(token) = &self.token {
            header_map.insert(headers::SESSION_ID, token.clone());
        }
        if let Some(revision) = self.revision {
            header_map.insert(headers::VERSION, HeaderValue::from_static(revision.as_str()));
        }
    }
}

/// The revision in a request's `_meta`, which a modern request has in place of a session.
pub fn named_revision(message: &Message) -> Option<String> {
    let Message::Request { params, .. } = message else { return None };
    Some(params.object("_meta")?.text(meta::VERSION)?.into())
}

fn name_and_param_headers(tool: &Json) -> Option<(String, ParamHeaders)> {
    let tool = tool.object().ok()?;
    let param_headers = ParamHeaders::of(tool.get("inputSchema")?).ok()?;
    Some((tool.text("name")?.into(), param_headers))
}
