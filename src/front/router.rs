//! Which route a request is for, and who may pass.

use std::net::SocketAddr;
use std::sync::Arc;

use http::header::{ALLOW, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};

use super::body::counted;
use super::{Front, oauth, reply};
use crate::config::Settings;
use crate::dispatch::Caller;
use crate::http::{HttpError, HttpRequest, ResponseBody};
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

/// An MCP endpoint.
pub struct Endpoint<'a> {
    route: Route,
    server: &'a str,
}

impl<'a> Endpoint<'a> {
    pub fn find(settings: &Settings, path: &'a str) -> Option<Self> {
        route(settings, path).map(|(route, server)| Self { route, server })
    }
}

impl Front {
    pub async fn handle(
        self: &Arc<Self>,
        endpoint: Endpoint<'_>,
        request: HttpRequest<'_>,
    ) -> Response<ResponseBody> {
        let Endpoint { route, server: name } = endpoint;
        let cors = match request.check_host_and_origin(self.identity.listens_on_loopback) {
            Ok(cors) => cors,
            Err(refusal) => return self.refuse(None, request.client, &refusal),
        };
        let HttpRequest { table, head, body, client: address } = request;
        let mut response = match head.method {
            Method::OPTIONS if cors.is_cross_origin() => reply::empty(StatusCode::NO_CONTENT),
            _ => match self.admit(table, head, address, name).await {
                Err(refused) => *refused,
                Ok(caller) => match (route, &head.method) {
                    (Route::Streamable, &Method::POST) => {
                        self.post(caller, head, body, address).await
                    }
                    (Route::Streamable, &Method::GET | &Method::DELETE) => {
                        self.manage_session(caller, head, address)
                    }
                    (Route::LegacyStream, &Method::GET) => self.open_legacy_stream(caller),
                    (Route::LegacyMessage, &Method::POST) => {
                        Box::pin(self.post_legacy(caller, head, body, address)).await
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
        cors.add_headers(&head.headers, response.headers_mut());
        response.map(|body| counted(body, &self.capacity))
    }

    /// Decides before the body is read.
    async fn admit(
        &self,
        table: Arc<Table>,
        head: &Parts,
        address: SocketAddr,
        server: &str,
    ) -> Result<Caller, Box<Response<ResponseBody>>> {
        let known =
            self.identity.authenticate_at(&table, &head.headers, address.ip(), server).await;
        let (credential, principal) =
            known.map_err(|error| self.refuse(None, address, &error.into()))?;
        let refuse = |status, message: String| {
            Box::new(self.refuse(Some(&principal), address, &HttpError::new(status, message)))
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
        refusal: &HttpError,
    ) -> Response<ResponseBody> {
        self.turn_away(who, address, refusal.status, reply::as_rpc_error(refusal).into())
    }

    /// Logs a request that goes no further, and answers it.
    pub(super) fn turn_away(
        &self,
        who: Option<&Principal>,
        address: SocketAddr,
        status: StatusCode,
        why: Malformed,
    ) -> Response<ResponseBody> {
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

pub fn not_allowed(methods: &'static str) -> Response<ResponseBody> {
    let error = RpcError::invalid_request(format!("This route takes {methods}"));
    let mut response = reply::error(StatusCode::METHOD_NOT_ALLOWED, error.into());
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(methods));
    response
}
