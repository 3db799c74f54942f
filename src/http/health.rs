//! `/healthz` and `/readyz`.

use bytes::Bytes;
use http::{Response, StatusCode};
use tokio_util::sync::CancellationToken;

use super::response::json_response;

/// The answer to a health check, if `path` is one.
pub fn health_response(path: &str, closing: &CancellationToken) -> Option<Response<Bytes>> {
    match path.trim_end_matches('/') {
        "/readyz" if closing.is_cancelled() => {
            Some(json_response(StatusCode::SERVICE_UNAVAILABLE, r#"{"status":"stopping"}"#))
        }
        "/healthz" | "/readyz" => Some(json_response(StatusCode::OK, r#"{"status":"ok"}"#)),
        _ => None,
    }
}
