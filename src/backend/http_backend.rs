//! What a backend type has to implement.

use bytes::Bytes;
use http::{Request, Uri};

use super::arguments::PreparedArguments;
use super::response::BackendResponse;
use crate::protocol::CallError;

/// A backend type whose call is one HTTP request and its response.
///
/// It does no I/O. Credentials, headers that come from arguments, the trace context, the size
/// limit, redaction and the tool's `output` are all handled around it.
pub trait HttpBackend: Send + Sync {
    /// The request for one call. `base` is the tool's URL.
    fn request(
        &self,
        base: &Uri,
        arguments: &PreparedArguments,
    ) -> Result<Request<Bytes>, CallError>;

    /// Passes a successful response on, and turns a failed one into its error.
    fn check_response(&self, response: BackendResponse) -> Result<BackendResponse, CallError>;
}
