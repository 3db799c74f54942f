//! Which route a request is for, and who may pass.

use std::net::SocketAddr;
use std::sync::Arc;

use http::header::{ACCESS_CONTROL_REQUEST_HEADERS, ALLOW, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;

use super::body::Body;
use super::{Fallback, Front, guard, oauth, reply};
use crate::config::Settings;
use crate::dispatch::Caller;
use crate::identity::{Refusal, client_address};
use crate::protocol::{Malformed, RpcError, clip};
use crate::table::{Principal, Scope, Table};
use crate::telemetry::Status;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Streamable,
    LegacyStream,
    LegacyMessage,
}

/// The route, and the server's name or nothing.
pub(super) fn route<'a>(settings: &Settings, path: &'a str) -> Option<(Route, &'a str)> {
    let below = |path: &'a str, base: &str| match path.strip_prefix(base)?.trim_end_matches('/') {
        "" => Some(""),
        rest => rest.strip_prefix('/'),
    };
    let direct = |path: &'a str| {
        let routes = [
            (Route::Streamable, &*settings.http_path),
            (Route::LegacyStream, "/sse"),
            (Route::LegacyMessage, "/message"),
        ];
        routes.into_iter().find_map(|(route, base)| Some((route, below(path, base)?)))
    };
    // A proxy may or may not strip the prefix under which it publishes the gateway.
    direct(path).or_else(|| {
        let sse_prefix = settings.sse_base.as_deref().map(|base| {
            base.split_once("://")
                .map_or(base, |(_, rest)| rest.find('/').map_or("", |at| &rest[at..]))
        });
        let mut prefixes =
            sse_prefix.into_iter().chain(settings.public_url.as_ref().map(|url| url.path()));
        prefixes.find_map(|prefix| direct(path.strip_prefix(prefix.trim_end_matches('/'))?))
    })
}

impl Front {
    pub(super) async fn handle(
        self: &Arc<Self>,
        request: Request<Incoming>,
        peer: SocketAddr,
        fallback: &Fallback,
    ) -> Response<Body> {
        let table = self.gateway.current.load();
        let settings = &table.desired.settings;
        let (head, body) = request.into_parts();
        let Some((route, name)) = route(settings, head.uri.path()) else {
            let checked = guard::check(settings, self.identity.listens_on_loopback, &head.headers);
            let response = match (head.uri.path().trim_end_matches('/'), checked) {
                ("/readyz", _) if self.gateway.closing.is_cancelled() => {
                    reply::json(StatusCode::SERVICE_UNAVAILABLE, r#"{"status":"stopping"}"#)
                }
                ("/healthz" | "/readyz", _) => reply::json(StatusCode::OK, r#"{"status":"ok"}"#),
                (_, Err(refusal)) => reply::refuse(&refusal),
                (path, Ok(foreign))
                    if let Some(metadata) = oauth::metadata(settings, &head.headers, path) =>
                {
                    with_cors(metadata, foreign, &head)
                }
                (_, Ok(_)) => fallback(Request::from_parts(head, body), Some(peer)).await,
            };
            return response.map(Body::Whole);
        };
        let address = client_address(&table, &head.headers, peer);
        let foreign = match guard::check(settings, self.identity.listens_on_loopback, &head.headers)
        {
            Ok(foreign) => foreign,
            Err(refusal) => return self.refuse(None, address, &refusal),
        };
        let mut response = match head.method {
            Method::OPTIONS if foreign.is_some() => reply::empty(StatusCode::NO_CONTENT),
            _ => match self.admit(table, &head, peer, address, name).await {
                Err(refused) => *refused,
                Ok(caller) => match (route, &head.method) {
                    (Route::Streamable, &Method::POST) => {
                        self.post(caller, &head, body, address).await
                    }
                    (Route::Streamable, &Method::GET | &Method::DELETE) => {
                        self.manage_session(caller, &head, address)
                    }
                    (Route::LegacyStream, &Method::GET) => self.open_legacy_stream(caller),
                    (Route::LegacyMessage, &Method::POST) => {
                        Box::pin(self.post_legacy(caller, &head, body, address)).await
                    }
                    (Route::Streamable, _) => not_allowed("GET, POST, DELETE"),
                    (Route::LegacyStream, _) => not_allowed("GET"),
                    (Route::LegacyMessage, _) => not_allowed("POST"),
                },
            },
        };
        if response.status() == StatusCode::UNAUTHORIZED {
            let settings = &self.gateway.current.load().desired.settings;
            if let Some(challenge) = oauth::challenge(settings, &head.headers, route, name) {
                response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
            }
        }
        let response = with_cors(response, foreign, &head);
        recycle(head.headers, response.map(|body| body.counted(&self.capacity)))
    }

    /// Decides before the body is read.
    async fn admit(
        &self,
        table: Arc<Table>,
        head: &Parts,
        peer: SocketAddr,
        address: SocketAddr,
        server: &str,
    ) -> Result<Caller, Box<Response<Body>>> {
        let known = self.identity.authenticate_at(&table, &head.headers, peer, server).await;
        let (credential, principal) =
            known.map_err(|refusal| self.refuse(None, address, &refusal))?;
        let refuse = |status, message: String| {
            Box::new(self.refuse(Some(&principal), address, &Refusal::new(status, message)))
        };
        if !principal.scopes.mcp {
            return Err(refuse(StatusCode::FORBIDDEN, "This key lacks the `mcp` scope".into()));
        }
        let scope = match server {
            "" => Scope::All,
            "_search" => Scope::Search,
            _ => match table.groups.get(server).filter(|group| group.is_reached_by(&principal)) {
                Some(group) => Scope::Server(group.name.clone()),
                None => {
                    return Err(refuse(
                        StatusCode::NOT_FOUND,
                        format!("Unknown server: {}", clip(server)),
                    ));
                }
            },
        };
        Ok(Caller { table, principal, credential, scope, session: None })
    }

    pub(super) fn refuse(
        &self,
        who: Option<&Principal>,
        address: SocketAddr,
        refusal: &Refusal,
    ) -> Response<Body> {
        self.turn_away(who, address, refusal.status, reply::as_rpc_error(refusal).into())
    }

    /// Logs a request that goes no further, and answers it.
    pub(super) fn turn_away(
        &self,
        who: Option<&Principal>,
        address: SocketAddr,
        status: StatusCode,
        why: Malformed,
    ) -> Response<Body> {
        let logged = match status {
            StatusCode::UNAUTHORIZED => Status::Unauthorized,
            StatusCode::FORBIDDEN => Status::Denied,
            StatusCode::TOO_MANY_REQUESTS => Status::RateLimited,
            _ => Status::Error,
        };
        self.record_refusal(who, Some(address), logged, &why.error);
        reply::error(status, why)
    }
}

fn with_cors<B>(
    mut response: Response<B>,
    origin: Option<HeaderValue>,
    head: &Parts,
) -> Response<B> {
    if let Some(origin) = origin {
        let asked = head.headers.get(ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        guard::allow_origin(origin, asked, response.headers_mut());
    }
    response
}

/// hyper reads the next request into the response's map, and this request's is large enough.
fn recycle(mut spent: HeaderMap, mut response: Response<Body>) -> Response<Body> {
    spent.clear();
    spent.extend(response.headers_mut().drain());
    *response.headers_mut() = spent;
    response
}

pub fn not_allowed(methods: &'static str) -> Response<Body> {
    let error = RpcError::invalid_request(format!("This route takes {methods}"));
    let mut response = reply::error(StatusCode::METHOD_NOT_ALLOWED, error.into());
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(methods));
    response
}
