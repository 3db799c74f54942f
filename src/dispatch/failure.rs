//! How a request ends without a result.

use std::sync::Arc;

use crate::protocol::{CallError, Listing, Object, RpcError, code};

pub enum Failure {
    /// Becomes a JSON-RPC error.
    Rpc(RpcError),
    /// The error is the one that an unknown name gets. Only an admin's log tells the two apart.
    Denied(RpcError),
    /// A condition denies this call of something that the caller is listed. They are told so, as
    /// for `Call`.
    ArgumentsDenied,
    /// For a tool call, becomes a result with `isError`, which a model can read.
    Call(CallError),
    /// Becomes a URL elicitation, or else is like `Call`.
    NotConnected(Box<NotConnected>),
}

/// The caller's user has yet to give a secret for a server, or to sign in to it.
pub struct NotConnected {
    pub server: Arc<str>,
    /// The page where they do that.
    pub url: String,
    /// Its message has the URL.
    pub error: CallError,
}

impl From<NotConnected> for Failure {
    fn from(not_connected: NotConnected) -> Self {
        Self::NotConnected(Box::new(not_connected))
    }
}

impl From<RpcError> for Failure {
    fn from(error: RpcError) -> Self {
        Self::Rpc(error)
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}

/// The error for a name or URI that does not exist, or that the caller may not know of.
pub fn unknown_name(listing: Listing, name: &str) -> RpcError {
    match listing {
        Listing::Tools => RpcError::unknown_tool(name),
        Listing::Prompts => RpcError::unknown_prompt(name),
        Listing::Resources | Listing::Templates => {
            RpcError::new(code::RESOURCE_NOT_FOUND, "Resource not found")
                .with_data(Object::new().with("uri", name))
        }
    }
}
