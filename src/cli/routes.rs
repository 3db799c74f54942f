//! What the daemon mounts on its HTTP listener, in the order in which paths are matched.

use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use tokio_util::sync::CancellationToken;

use crate::admin::Admin;
use crate::front::{Endpoint, McpRouter, resource_metadata};
use crate::http::{HttpRequest, RequestBody, ResponseBody, Router, health_response};
use crate::issuer::Issuer;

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
        let cors = match request.check_host_and_origin(self.listens_on_loopback) {
            Ok(cors) => cors,
            Err(error) => {
                let status = error.status.as_u16();
                let client = request.client.ip();
                tracing::debug!(%client, status, reason = error.message, "request refused");
                return error.to_response();
            }
        };
        let mut body = RequestBody::new(request.body, Some(request.slot.clone()));
        let for_client = match resource_metadata(&request.table.desired.settings, head) {
            Some(response) => Some(response),
            None => self.issuer.handle(&request.table, head, &mut body).await,
        };
        if let Some(mut response) = for_client {
            cors.add_headers(&head.headers, response.headers_mut());
            return response;
        }
        // No CORS headers: other sites' pages may use MCP, but not the API or the console.
        self.admin.handle(head, body, Some(request.client)).await
    }
}
