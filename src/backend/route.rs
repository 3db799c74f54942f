//! One request to a backend and its response, whatever the backend's type.

use bytes::Bytes;
use http::header::COOKIE;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request};
use tokio::time::Instant;
use tracing::Level;

use super::arguments::{CallerIdentity, PreparedArguments, invalid_arguments};
use super::field::RequestField;
use super::grpc::GrpcBackend;
use super::http_backend::HttpBackend;
use super::response::BackendResponse;
use crate::capacity::Share;
use crate::outbound::Client;
use crate::protocol::CallError;
use crate::telemetry::OutgoingTraceContext;

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

/// How a tool's arguments become a request. It holds no credential, and is the same for every user.
pub struct BackendRoute {
    pub protocol: BackendProtocol,
    /// The headers that come from arguments.
    pub headers: Vec<RequestField>,
}

pub enum BackendProtocol {
    /// REST, GraphQL or Connect.
    Http(Box<dyn HttpBackend>),
    /// gRPC does its own I/O: it needs HTTP/2 and trailers, and may first fetch descriptors.
    Grpc(GrpcBackend),
}

/// What a call needs besides its arguments.
pub struct CallContext<'a> {
    pub caller: CallerIdentity<'a>,
    /// The caller's share, in whose turn large work is done.
    pub memory: &'a Share,
    /// The trace context to pass on to the backend.
    pub trace: Option<OutgoingTraceContext>,
    /// The most bytes that the backend may answer with.
    pub max_size: usize,
}

impl BackendProtocol {
    pub fn http(backend: impl HttpBackend + 'static) -> Self {
        Self::Http(Box::new(backend))
    }
}

impl BackendRoute {
    /// The request for these arguments, without the credentials, which `client` adds as it sends.
    pub fn request(
        &self,
        client: &Client,
        arguments: &PreparedArguments,
    ) -> Result<Request<Bytes>, CallError> {
        let mut request = match &self.protocol {
            BackendProtocol::Http(backend) => backend.request(client.uri(), arguments)?,
            BackendProtocol::Grpc(backend) => backend.request(client.uri(), arguments)?,
        };
        for field in &self.headers {
            if let Some((name, value)) = field.to_header(arguments)? {
                set_mapped_header(request.headers_mut(), name, value)?;
            }
        }
        Ok(request)
    }

    /// Sends the request, and returns the response if it is a success. `tool` is for the log.
    pub async fn call(
        &self,
        tool: &str,
        client: &Client,
        mut request: Request<Bytes>,
        context: CallContext<'_>,
    ) -> Result<BackendResponse, CallError> {
        if let Some(trace) = context.trace {
            add_trace_headers(request.headers_mut(), trace);
        }
        let timer = RequestTimer::start_if_debugging(request.method());
        let outcome = match &self.protocol {
            BackendProtocol::Http(backend) => {
                let fetched = BackendResponse::fetch(client, request, context.max_size).await;
                fetched.and_then(|response| backend.check_response(response))
            }
            // Boxed, or every call's future would be as large as one that fetches descriptors.
            BackendProtocol::Grpc(backend) => {
                Box::pin(backend.call(client, request, context.max_size)).await
            }
        };
        if let Some(timer) = timer {
            timer.log(tool, &outcome);
        }
        outcome
    }
}

/// Times one request for the debug log.
struct RequestTimer {
    method: Method,
    started: Instant,
}

impl RequestTimer {
    /// `None` unless debug events are on, so that other calls do not read the clock.
    fn start_if_debugging(method: &Method) -> Option<Self> {
        if !tracing::event_enabled!(Level::DEBUG) {
            return None;
        }
        Some(Self { method: method.clone(), started: Instant::now() })
    }

    /// Logs no part of the URL, the headers or the bodies: they hold arguments and credentials.
    fn log(self, tool: &str, outcome: &Result<BackendResponse, CallError>) {
        let status = match outcome {
            Ok(response) => Some(response.status.as_u16()),
            Err(error) => error.status,
        };
        tracing::debug!(
            tool,
            method = self.method.as_str(),
            status,
            failed = outcome.is_err(),
            micros = self.started.elapsed().as_micros() as u64,
            "backend request"
        );
    }
}

/// A mapped header replaces Remora's own, except that an operation's cookies stay.
fn set_mapped_header(
    headers: &mut HeaderMap,
    name: HeaderName,
    mut value: HeaderValue,
) -> Result<(), CallError> {
    if name == COOKIE
        && let Some(cookies) = headers.get(COOKIE)
    {
        let joined = [cookies.as_bytes(), b"; ", value.as_bytes()].concat();
        value = HeaderValue::try_from(joined).map_err(invalid_arguments)?;
    }
    headers.insert(name, value);
    Ok(())
}

/// W3C Trace Context. A value that cannot stand in a header is left out.
fn add_trace_headers(headers: &mut HeaderMap, trace: OutgoingTraceContext) {
    // A mapped `traceparent` is of another trace, which this `tracestate` does not describe.
    if headers.contains_key(TRACEPARENT) {
        return;
    }
    if let Ok(value) = HeaderValue::try_from(trace.traceparent) {
        headers.insert(TRACEPARENT, value);
    }
    if let Some(tracestate) = trace.tracestate
        && let Ok(value) = HeaderValue::try_from(tracestate)
    {
        headers.entry(TRACESTATE).or_insert(value);
    }
}
