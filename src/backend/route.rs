//! One exchange with a backend, whatever its protocol.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri};

use super::CallContext;
use super::connect::{self, Connect};
use super::graphql::{self, GraphQl};
use super::grpc::Grpc;
use super::mapping::Arguments;
use super::rest::{Field, Rest};
use crate::config::Resolved;
use crate::outbound::{Client, read_body};
use crate::protocol::{CallError, Json};

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");
const JSON_FIRST: HeaderValue = HeaderValue::from_static("application/json, */*;q=0.8");
const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

/// Whose credentials go with a call. A client that could not be made fails each call with why.
#[derive(Clone)]
pub enum Clients {
    Shared(Result<Client, CallError>),
    PerUser(Arc<BTreeMap<String, Result<Client, CallError>>>),
}

impl Clients {
    pub fn new<T>(provision: &Resolved<T>, make: impl Fn(&T) -> Result<Client, CallError>) -> Self {
        match provision {
            Resolved::Disabled(why) => Self::Shared(Err(CallError::gateway(why))),
            Resolved::Shared(settings) => Self::Shared(make(settings)),
            Resolved::PerUser(users) => Self::PerUser(Arc::new(
                users.iter().map(|(user, own)| (user.clone(), make(own))).collect(),
            )),
        }
    }

    pub fn find(&self, user: Option<&str>) -> Option<&Result<Client, CallError>> {
        match self {
            Self::Shared(client) => Some(client),
            Self::PerUser(users) => users.get(user?),
        }
    }

    pub fn get(&self, user: Option<&str>) -> Result<&Client, CallError> {
        let missing =
            || CallError::gateway("this tool needs a user with a credential of their own");
        self.find(user).ok_or_else(missing)?.as_ref().map_err(CallError::clone)
    }
}

/// How arguments become a request. It is the same for every user.
pub struct Route {
    pub protocol: Protocol,
    /// The headers that come from arguments.
    pub headers: Vec<Field>,
}

pub enum Protocol {
    Rest(Rest),
    GraphQl(GraphQl),
    Connect(Connect),
    Grpc(Grpc),
}

pub struct Answer {
    pub status: StatusCode,
    pub content_type: Option<HeaderValue>,
    pub body: Bytes,
}

impl Route {
    pub fn request(&self, client: &Client, prepared: &Json) -> Result<Request<Bytes>, CallError> {
        let arguments = Arguments::new(prepared)?;
        let mut request = match &self.protocol {
            Protocol::Rest(rest) => rest.request(client.uri(), &arguments)?,
            Protocol::GraphQl(graphql) => graphql.request(client.uri(), &arguments),
            Protocol::Connect(connect) => connect.request(client.uri(), &arguments)?,
            Protocol::Grpc(grpc) => grpc.request(client.uri(), &arguments)?,
        };
        for field in &self.headers {
            if let Some((name, value)) = field.header(&arguments)? {
                request.headers_mut().insert(name, value);
            }
        }
        Ok(request)
    }

    pub async fn call(
        &self,
        client: &Client,
        prepared: &Json,
        context: CallContext<'_>,
    ) -> Result<Answer, CallError> {
        let mut request = self.request(client, prepared)?;
        if let Some(trace) = context.trace {
            let fields = [(TRACEPARENT, Some(trace.traceparent)), (TRACESTATE, trace.tracestate)];
            let valid = fields
                .into_iter()
                .filter_map(|(name, text)| Some((name, HeaderValue::try_from(text?).ok()?)));
            request.headers_mut().extend(valid);
        }
        let check = match &self.protocol {
            Protocol::Rest(_) => Answer::successful,
            Protocol::GraphQl(_) => graphql::check,
            Protocol::Connect(_) => connect::check,
            // Boxed, or every call's future would be as large as one that reflects.
            Protocol::Grpc(grpc) => {
                return Box::pin(grpc.call(request, client, context.max_size)).await;
            }
        };
        check(Answer::to(request, client, context.max_size).await?)
    }
}

impl Answer {
    pub async fn to(
        request: Request<Bytes>,
        client: &Client,
        max_size: usize,
    ) -> Result<Self, CallError> {
        let (mut head, body) = client.send(request).await?.into_parts();
        let body = read_body(body, max_size).await;
        let body = body.map_err(|error| error.with_status(head.status.as_u16()))?;
        Ok(Self { status: head.status, content_type: head.headers.remove(CONTENT_TYPE), body })
    }

    pub fn successful(self) -> Result<Self, CallError> {
        match self.status.as_u16() {
            ..400 => Ok(self),
            _ => Err(self.failure(format!("the backend answered {}", self.status))),
        }
    }

    /// An error that keeps what the backend said.
    pub fn failure(&self, message: impl Into<String>) -> CallError {
        let error = CallError::sent(message).with_status(self.status.as_u16());
        if self.body.is_empty() {
            error
        } else {
            error.with_body(String::from_utf8_lossy(&self.body))
        }
    }
}

/// A request, with a body of the given type if there is one.
pub fn request(method: Method, uri: Uri, body: Option<(HeaderValue, Bytes)>) -> Request<Bytes> {
    // With room for what the client adds.
    let mut headers = HeaderMap::with_capacity(6);
    headers.insert(ACCEPT, JSON_FIRST);
    let (content_type, body) = body.unzip();
    let body = body.unwrap_or_default();
    headers.extend(content_type.map(|value| (CONTENT_TYPE, value)));
    // hyper leaves this out, and some servers then answer 411.
    if body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(&method) {
        headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
    }
    let mut request = Request::new(body);
    (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, uri, headers);
    request
}

/// `origin` with another path and query.
pub fn uri_at(origin: &Uri, target: String) -> Result<Uri, CallError> {
    let invalid = |why: String| CallError::bad_arguments(format!("the URL is not valid: {why}"));
    let mut parts = origin.clone().into_parts();
    let target = PathAndQuery::try_from(target).map_err(|why| invalid(why.to_string()))?;
    parts.path_and_query = Some(target);
    Uri::from_parts(parts).map_err(|why| invalid(why.to_string()))
}

/// `path` below the path of `base`, whose query stays.
pub fn uri_below(base: &Uri, path: &str) -> Result<Uri, CallError> {
    let prefix = base.path().trim_end_matches('/');
    let target = match base.query() {
        Some(query) => [prefix, path, "?", query].concat(),
        None => [prefix, path].concat(),
    };
    uri_at(base, target)
}
