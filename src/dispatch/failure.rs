//! How a request ends without a result.

use crate::protocol::{CallError, Listing, Object, RpcError, code};

pub enum Failure {
    /// Becomes a JSON-RPC error.
    Rpc(RpcError),
    /// The error is the one that an unknown name gets. Only an admin's log tells the two apart.
    Denied(RpcError),
    /// For a tool call, becomes a result with `isError`, which a model can read.
    Call(CallError),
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
