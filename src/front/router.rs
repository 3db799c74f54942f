//! The way in for MCP over HTTP: who is calling, whether they may, and which transport serves them.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::header::{CONNECTION, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use hyper::body::Incoming;

use super::endpoint::{Endpoint, Route};
use super::legacy_sse::SseConnections;
use super::refusal::Refusal;
use super::shared::Front;
use super::{oauth, reply, streamable};
use crate::dispatch::{Caller, Gateway};
use crate::http::{HttpError, HttpRequest, ResponseBody, request_base_url, skip_unread_body};
use crate::identity::{Destination, Identity};
use crate::protocol::clip;
use crate::table::{Principal, SEARCH_ENDPOINT, Scope, Table};

pub struct McpRouter {
    front: Arc<Front>,
    identity: Arc<Identity>,
    sse: Arc<SseConnections>,
}

impl McpRouter {
    /// Also spawns the task that looks after sessions.
    pub fn start(gateway: Arc<Gateway>, identity: Arc<Identity>) -> Self {
        let front = Front::new(gateway);
        tokio::spawn(front.clone().keep_sessions());
        let sse = SseConnections::new(front.clone());
        Self { front, identity, sse }
    }

    /// Waits for the calls that run on although their clients have disconnected.
    pub async fn wait_for_detached_calls(&self) {
        let calls = &self.front.detached_calls;
        tracing::debug!(calls = calls.len(), "waiting for calls whose clients have disconnected");
        calls.close();
        calls.wait().await;
    }

    pub async fn handle(
        &self,
        endpoint: Endpoint<'_>,
        request: HttpRequest<'_>,
    ) -> Response<ResponseBody> {
        let head = request.head;
        let cors = match request.check_host_and_origin(self.identity.listens_on_loopback) {
            Ok(cors) => cors,
            Err(error) => {
                let response = self.refuse(None, request.client, error);
                return answer_early(head, request.body, response).await;
            }
        };
        // A browser sends its preflight request with no credential.
        let mut response = if head.method == Method::OPTIONS && cors.is_cross_origin() {
            reply::empty(StatusCode::NO_CONTENT)
        } else {
            self.serve(endpoint, request).await
        };
        if response.status() == StatusCode::UNAUTHORIZED {
            let settings = &self.front.gateway.table.load().desired.settings;
            if let Some(challenge) = oauth::challenge(settings, head, endpoint) {
                response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
            }
        }
        cors.add_headers(&head.headers, response.headers_mut());
        response
    }

    /// Checks who the caller is and what they may reach, before a transport reads the body.
    async fn serve(
        &self,
        Endpoint { route, server }: Endpoint<'_>,
        HttpRequest { table, head, body, client, slot }: HttpRequest<'_>,
    ) -> Response<ResponseBody> {
        let destination = Destination { route_path: route.path(&table.desired.settings), server };
        let authenticated =
            self.identity.authenticate_at(&table, &head.headers, client.ip(), destination).await;
        let (credential, principal) = match authenticated {
            Ok(authenticated) => authenticated,
            Err(error) => {
                return answer_early(head, body, self.refuse(None, client, HttpError::from(error)))
                    .await;
            }
        };
        if let Err(error) = slot.assign(principal.holder()) {
            let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error);
            let mut response = self.refuse(Some(&principal), client, refusal);
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            return response;
        }
        let scope = match allowed_scope(&table, &principal, server) {
            Ok(scope) => scope,
            Err(error) => {
                return answer_early(head, body, self.refuse(Some(&principal), client, error))
                    .await;
            }
        };
        let may_need_link = !table.desired.personal_groups().is_empty();
        let console_url =
            may_need_link.then(|| request_base_url(&table.desired.settings, &head.headers).into());
        let caller = Caller {
            table,
            principal: principal.clone(),
            credential,
            scope,
            session: None,
            has_apps: false,
            console_url,
        };
        let front = &self.front;
        let served = match route {
            Route::Streamable => match head.method {
                Method::POST => streamable::post(front, caller, &head.headers, body, client).await,
                Method::GET => streamable::get(front, caller, &head.headers),
                Method::DELETE => Box::pin(streamable::delete(front, &caller, &head.headers)).await,
                _ => Ok(reply::method_not_allowed("GET, POST, DELETE")),
            },
            Route::SseStream => match head.method {
                Method::GET => Ok(self.sse.open(caller, server)),
                _ => Ok(reply::method_not_allowed("GET")),
            },
            Route::SseMessage => match head.method {
                // Boxed, so that it does not enlarge the future of every other request.
                Method::POST => Box::pin(self.sse.post(caller, &head.uri, body, client)).await,
                _ => Ok(reply::method_not_allowed("POST")),
            },
        };
        served.unwrap_or_else(|refusal| self.refuse(Some(&principal), client, refusal))
    }

    /// Logs a request that goes no further, and answers it.
    fn refuse(
        &self,
        principal: Option<&Principal>,
        client: SocketAddr,
        refusal: impl Into<Refusal>,
    ) -> Response<ResponseBody> {
        let refusal = refusal.into();
        let error = &refusal.reason.error;
        tracing::debug!(
            client = %client.ip(),
            user = principal.and_then(|principal| principal.user.as_deref()),
            status = refusal.status.as_u16(),
            reason = error.message,
            "request refused"
        );
        self.front.record_refusal(principal, Some(client), refusal.log_status(), error);
        refusal.into_response()
    }
}

/// For a refusal that comes before the body is read. Boxed, to keep it out of every request's future.
fn answer_early(
    head: &Parts,
    mut body: Incoming,
    mut response: Response<ResponseBody>,
) -> BoxFuture<'_, Response<ResponseBody>> {
    Box::pin(async move {
        skip_unread_body(head, &mut body, &mut response).await;
        response
    })
}

/// The part of the table that an endpoint serves. A server that the caller may not use is unknown.
fn allowed_scope(
    table: &Table,
    principal: &Principal,
    server: Option<&str>,
) -> Result<Scope, HttpError> {
    if !principal.scopes.mcp {
        return Err(HttpError::new(StatusCode::FORBIDDEN, "This key lacks the `mcp` scope"));
    }
    match server {
        None => Ok(Scope::All),
        Some(SEARCH_ENDPOINT) => Ok(Scope::Search),
        Some(name) => match table.groups.get(name) {
            Some(group)
                if group.is_reached_by(principal) || table.awaits_secret(principal, group) =>
            {
                Ok(Scope::Server(group.name.clone()))
            }
            _ => {
                let message = format!("Unknown server: {}", clip(name));
                Err(HttpError::new(StatusCode::NOT_FOUND, message))
            }
        },
    }
}
