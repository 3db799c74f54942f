//! The Connect backend type: unary ConnectRPC calls, in JSON.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Request, Uri};

use super::arguments::PreparedArguments;
use super::http_backend::HttpBackend;
use super::mapping::CompiledMapping;
use super::request::{RequestBody, append_path, new_request};
use super::response::BackendResponse;
use crate::config::Rpc;
use crate::protocol::{CallError, Object};

const VERSION_HEADER: HeaderName = HeaderName::from_static("connect-protocol-version");
const TIMEOUT_HEADER: HeaderName = HeaderName::from_static("connect-timeout-ms");
/// The header takes at most ten digits.
const MAX_TIMEOUT_MILLIS: u128 = 9_999_999_999;

pub struct ConnectBackend {
    /// `/SERVICE/METHOD`.
    path: String,
    /// Builds the request message.
    message: CompiledMapping,
    timeout_millis: HeaderValue,
}

impl ConnectBackend {
    pub fn new(rpc: &Rpc, timeout: Duration) -> Self {
        let timeout_millis = timeout.as_millis().clamp(1, MAX_TIMEOUT_MILLIS) as u64;
        Self {
            path: format!("/{}/{}", rpc.service, rpc.method),
            message: CompiledMapping::or_all_arguments(rpc.request.as_ref()),
            timeout_millis: timeout_millis.into(),
        }
    }
}

impl HttpBackend for ConnectBackend {
    fn request(
        &self,
        base: &Uri,
        arguments: &PreparedArguments,
    ) -> Result<Request<Bytes>, CallError> {
        let message = arguments.add_unknown(self.message.apply_as_message(arguments)?);
        let uri = append_path(base, &self.path)?;
        let mut request = new_request(Method::POST, uri, Some(RequestBody::json(message)));
        request.headers_mut().insert(VERSION_HEADER, HeaderValue::from_static("1"));
        request.headers_mut().insert(TIMEOUT_HEADER, self.timeout_millis.clone());
        Ok(request)
    }

    fn check_response(&self, response: BackendResponse) -> Result<BackendResponse, CallError> {
        if let Some(content_type) = &response.content_type
            && content_type.as_bytes().starts_with(b"application/grpc")
        {
            let message = "the backend speaks gRPC, not Connect; set `protocol: grpc`";
            return Err(response.to_error(message));
        }
        if response.status.is_success() {
            return Ok(response);
        }
        let error = Object::parse(&response.body).unwrap_or_default();
        let message = match (error.text("code"), error.text("message")) {
            (Some(code), Some(message)) => format!("Connect error {code}: {message}"),
            (Some(code), None) => format!("Connect error {code}"),
            (None, _) => format!("the backend answered {}", response.status),
        };
        Err(response.to_error(message))
    }
}
