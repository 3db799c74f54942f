//! How a call fails, and the one place where a failure becomes MCP.

use std::fmt::Display;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Serialize;

use super::{Json, Object, Revision};
use crate::capacity::NoRoom;

const MAX_QUOTED_BYTES: usize = 200;

/// JSON-RPC error codes.
pub mod code {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    /// Before 2026-07-28 only.
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    /// 2025-11-25 only.
    pub const URL_ELICITATION_REQUIRED: i64 = -32042;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_VERSION: i64 = -32022;
    // Remora's own, outside the range that JSON-RPC reserves.
    pub const UNAUTHORIZED: i64 = -31401;
    pub const FORBIDDEN: i64 = -31403;
    pub const AWAITS_APPROVAL: i64 = -31428;
    pub const RATE_LIMITED: i64 = -31429;
    pub const OVERLOADED: i64 = -31503;
}

/// The `error` member of a JSON-RPC response.
#[derive(Clone, Debug, PartialEq)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    pub data: Option<Json>,
}

impl RpcError {
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(code::INVALID_REQUEST, message)
    }

    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(code::INVALID_PARAMS, message)
    }

    pub fn unknown_tool(name: &str) -> Self {
        Self::invalid_params(format!("Unknown tool: {}", clip(name)))
    }

    pub fn unknown_prompt(name: &str) -> Self {
        Self::invalid_params(format!("Unknown prompt: {}", clip(name)))
    }

    pub fn method_not_found(method: &str) -> Self {
        Self::new(code::METHOD_NOT_FOUND, format!("Method not found: {}", clip(method)))
    }

    pub fn unsupported_version(requested: &str) -> Self {
        let data = Object::new()
            .with("requested", clip(requested))
            .with("supported", Revision::all_as_json());
        Self::new(code::UNSUPPORTED_VERSION, "Unsupported protocol version").with_data(data)
    }

    /// `wait` is rounded up, so that a caller who obeys it does not retry too early.
    pub fn rate_limited(wait: Duration) -> Self {
        let seconds = wait.as_secs() + 1;
        Self::new(code::RATE_LIMITED, format!("Rate limit reached; try again in {seconds} s"))
            .with_data(Object::new().with("retryAfter", seconds))
    }

    pub fn too_large(limit: usize) -> Self {
        let limit = ByteSize(limit as u64);
        Self::invalid_request(format!("The request is larger than limits.request_size ({limit})"))
    }

    pub fn with_data(mut self, data: impl Into<Json>) -> Self {
        self.data = Some(data.into());
        self
    }

    /// Reads the other side's error leniently: a missing code or message gets a default.
    pub fn from_json(error: &Json) -> Self {
        let object = error.object().unwrap_or_default();
        Self {
            code: object.get("code").and_then(Json::read).unwrap_or(code::INTERNAL),
            message: object.text("message").map_or_else(|| error.to_string(), String::from),
            data: object.get("data").cloned(),
        }
    }

    pub fn to_object(&self) -> Object {
        let mut object =
            Object::new().with("code", Json::of(&self.code)).with("message", self.message.as_str());
        if let Some(data) = &self.data {
            object.set("data", data.clone());
        }
        object
    }
}

impl From<NoRoom> for RpcError {
    fn from(no_room: NoRoom) -> Self {
        Self::new(
            code::OVERLOADED,
            format!("There is {no_room}; try again later, or raise that limit"),
        )
    }
}

/// Whose fault a failure was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Culprit {
    /// Bad arguments.
    Caller,
    /// The configuration, or one of its limits.
    Gateway,
    /// The server or backend behind the gateway.
    Upstream,
}

/// The failures that Remora reacts to in a special way. Code decides on this, never on a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The server is running but no longer knows Remora's session, so a new handshake is needed.
    SessionLost,
    /// Remora had no room for another connection, which says nothing of the server.
    NoConnection,
    /// The server neither accepted a connection nor refused it.
    ConnectTimeout,
    /// A connection that had been idle broke before any byte of an answer. The server has probably
    /// closed it as idle, just as the request was written.
    ClosedIdle,
    /// An HTTP body cannot be decoded or is too large, and would be the same if it were sent again.
    BadBody,
    /// The server answered `initialize` with a JSON-RPC error.
    HandshakeRefused,
    /// A legacy event stream wants its messages posted to another origin.
    ForeignEndpoint,
    /// The server is this gateway, or gets its lists from it.
    Loop,
    /// The caller's user has yet to sign in to a `per_user` server.
    NeedsOwnLogin,
    Other,
}

/// A call that got no answer from its server, or a failed answer from its backend.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    pub kind: ErrorKind,
    pub culprit: Culprit,
    /// The request may have run, so it must never be repeated.
    pub sent: bool,
    /// Shown to the caller and logged: holds no secret.
    pub message: String,
    /// The HTTP status of a failed answer.
    pub status: Option<u16>,
    /// What a backend said, as text.
    pub body: Option<String>,
    /// Those of a backend's headers that a model can act on, as the text of a block of their own.
    pub headers: Option<String>,
}

/// For a request that has not been sent.
impl From<NoRoom> for CallError {
    fn from(no_room: NoRoom) -> Self {
        Self::gateway(format!("there is {no_room}; try again later, or raise that limit"))
    }
}

impl CallError {
    fn new(culprit: Culprit, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            kind: ErrorKind::Other,
            culprit,
            sent: false,
            message,
            status: None,
            body: None,
            headers: None,
        }
    }

    pub fn bad_arguments(message: impl Into<String>) -> Self {
        Self::new(Culprit::Caller, message)
    }

    /// The configuration, or one of its limits, kept the request from being sent.
    pub fn gateway(message: impl Into<String>) -> Self {
        Self::new(Culprit::Gateway, message)
    }

    /// The upstream certainly did not act on the request.
    pub fn unsent(message: impl Into<String>) -> Self {
        Self::new(Culprit::Upstream, message)
    }

    /// The upstream may have acted on the request.
    pub fn sent(message: impl Into<String>) -> Self {
        Self { sent: true, ..Self::new(Culprit::Upstream, message) }
    }

    /// The request has run, but its answer cannot be kept.
    pub fn answer_dropped(no_room: impl Display) -> Self {
        let message = format!("the answer was dropped, because there is {no_room}");
        Self { culprit: Culprit::Gateway, ..Self::sent(message) }
    }

    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }

    pub fn with_status(mut self, status: u16) -> Self {
        self.status = Some(status);
        self
    }

    pub fn with_body(mut self, body: impl Into<String>) -> Self {
        self.body = Some(body.into());
        self
    }

    /// A failed tool call is still a result, so that the model can read it and react.
    pub fn to_tool_result(&self) -> Object {
        let mut details = Object::new().with("error", self.message.as_str());
        if let Some(status) = self.status {
            details.set("status", u64::from(status));
        }
        if let Some(body) = &self.body {
            details.set("body", body.as_str());
        }
        let details = text_block(&details.to_json().to_string());
        let blocks = [details].into_iter().chain(self.headers.as_deref().map(text_block));
        Object::new().with("content", Json::array(blocks)).with("isError", Json::TRUE)
    }

    /// The failure as the answer to any request other than a tool call.
    pub fn to_rpc_error(&self) -> RpcError {
        let code = match self.culprit {
            Culprit::Caller => code::INVALID_PARAMS,
            Culprit::Gateway | Culprit::Upstream => code::INTERNAL,
        };
        RpcError::new(code, &self.message)
    }
}

/// Serialized in one go, so that a long text is copied once.
#[derive(Serialize)]
#[serde(tag = "type", rename = "text")]
struct TextBlock<'a> {
    text: &'a str,
}

/// A content block of type `text`.
pub fn text_block(text: &str) -> Json {
    Json::of(&TextBlock { text })
}

/// A `content` of one text block.
pub fn text_content(text: &str) -> Json {
    Json::of(&[TextBlock { text }])
}

/// A tool result of one text block.
pub fn text_result(text: &str) -> Object {
    Object::new().with("content", text_content(text))
}

/// The start of a client's or a server's text, short enough to quote in a message or a log.
pub fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)]
}
