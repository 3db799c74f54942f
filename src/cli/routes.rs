//! What the daemon mounts on its HTTP listener, in the order in which paths are matched.

use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use http::request::Parts;
use tokio_util::sync::CancellationToken;

use crate::admin::Admin;
use crate::front::{Endpoint, McpRouter, resource_metadata};
use crate::http::{HttpRequest, RequestBody, ResponseBody, Router, health_response};
use crate::issuer::Issuer;
use crate::table::Table;

pub struct Routes {
    pub mcp: McpRouter,
    pub issuer: Arc<Issuer>,
    pub admin: Arc<Admin>,
    pub listens_on_loopback: bool,
    pub closing: CancellationToken,
}

impl Router for Routes {
    async fn route(&self, request: HttpRequest<'_>) -> Response<ResponseBody> {
        // `mcp` checks the host and origin itself, to log a refusal and answer it in JSON-RPC.
        if let Some(endpoint) = Endpoint::find(request.settings(), request.head.uri.path()) {
            return self.mcp.handle(endpoint, request).await;
        }
        let slot = request.slot;
        // Boxed, or the future of every MCP request would be as large as the console's.
        let response = Box::pin(self.route_other(request)).await;
        slot.hold_response(response.body().len());
        response.map(ResponseBody::Whole)
    }
}

impl Routes {
    /// Everything but the MCP endpoints.
    async fn route_other(&self, request: HttpRequest<'_>) -> Response<Bytes> {
        let head = request.head;
        // A load balancer's probe may name any host.
        if let Some(response) = health_response(head.uri.path(), &self.closing) {
            return response;
        }
        let checked = request.check_host_and_origin(self.listens_on_loopback);
        let HttpRequest { table, body, client, slot, .. } = request;
        let body = &mut RequestBody::new(body, Some(slot.clone()));
        let mut response = match checked {
            Ok(cors) => match self.route_sign_in(&table, head, body).await {
                Some(mut response) => {
                    cors.add_headers(&head.headers, response.headers_mut());
                    response
                }
                // No CORS headers: other sites' pages may use MCP, but not the API or the console.
                None => self.admin.handle(head, body, Some(client)).await,
            },
            Err(error) => {
                let status = error.status.as_u16();
                tracing::debug!(client = %client.ip(), status, reason = error.message, "request refused");
                error.to_response()
            }
        };
        body.skip_unread(head, &mut response).await;
        response
    }

    /// What a client asks on its way to a token.
    async fn route_sign_in(
        &self,
        table: &Table,
        head: &Parts,
        body: &mut RequestBody,
    ) -> Option<Response<Bytes>> {
        match resource_metadata(&table.desired.settings, head) {
            Some(response) => Some(response),
            None => self.issuer.handle(table, head, body).await,
        }
    }
}
