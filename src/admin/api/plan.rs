//! The handler for `POST /api/plan`, which tells what the files in the request would change.

use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;

use crate::admin::Admin;
use crate::admin::error::{HttpResult, bad_request};
use crate::admin::request::BODY_TIMEOUT;
use crate::http::json_response;

/// The body holds whole files, so it is limited by `limits.request_size`, unlike the other routes'.
pub async fn plan(admin: &Admin, body: Incoming) -> HttpResult {
    let limit = admin.desired().settings.limits.request_size;
    let read = tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect());
    let body = read.await.map_err(bad_request)?.map_err(|error| {
        bad_request(format!("cannot read the files within limits.request_size: {error}"))
    })?;
    let files = serde_json::from_slice(&body.to_bytes()).map_err(bad_request)?;
    let control = admin.control.clone();
    let task = tokio::task::spawn_blocking(move || -> anyhow::Result<Vec<u8>> {
        Ok(serde_json::to_vec(&control.plan(files)?)?)
    });
    let plan = task.await.map_err(bad_request)?.map_err(bad_request)?;
    Ok(json_response(StatusCode::OK, plan))
}
