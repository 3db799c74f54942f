//! The top-level routes. Those below them are in `api/routes.rs` and `console/routes.rs`.

use std::net::SocketAddr;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderValue, Response};

use super::error::{HttpResult, no_such_route};
use super::service::Admin;
use super::{api, console, metrics};
use crate::http::{RequestBody, check_query, path_segments};

impl Admin {
    /// `client` is `None` on the state folder's socket, which only the folder's owner can open.
    pub async fn handle(
        &self,
        head: &Parts,
        body: &mut RequestBody,
        client: Option<SocketAddr>,
    ) -> Response<Bytes> {
        let result = route(self, head, body, client).await;
        let mut response = result.unwrap_or_else(|error| error.to_response());
        let headers = response.headers_mut();
        headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }
}

async fn route(
    admin: &Admin,
    head: &Parts,
    body: &mut RequestBody,
    client: Option<SocketAddr>,
) -> HttpResult {
    check_query(head)?;
    let segments = path_segments(&admin.desired().settings, head.uri.path());
    let path: Vec<_> = segments.iter().map(String::as_str).collect();
    match (head.method.as_str(), &path[..]) {
        ("GET", ["metrics"]) => metrics::handle(admin, &head.headers, body, client).await,
        (_, ["api", path @ ..]) => api::handle(admin, head, body, client, path).await,
        // The console is not served on the state folder's socket.
        (_, path) if let Some(client) = client => {
            console::handle(admin, head, body, client, path).await
        }
        _ => Err(no_such_route()),
    }
}
