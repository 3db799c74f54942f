//! The handler for `POST /api/plan`, which tells what the files in the request would change.

use http::StatusCode;
use tokio::sync::Mutex;

use crate::admin::Admin;
use crate::admin::error::{HttpResult, bad_request};
use crate::http::{RequestBody, json_response};

/// A plan takes a core, and the memory of two tables.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

/// The body holds whole files, so it is limited by `limits.request_size`, unlike the other routes'.
pub async fn plan(admin: &Admin, body: &mut RequestBody) -> HttpResult {
    let limit = admin.desired().settings.limits.request_size;
    let bytes = body.read(limit).await.map_err(|mut error| {
        if error.status == StatusCode::PAYLOAD_TOO_LARGE {
            error.message += "; raise limits.request_size";
        }
        error
    })?;
    let turn = ONE_AT_A_TIME.lock().await;
    let control = admin.control.clone();
    let task = tokio::task::spawn_blocking(move || -> anyhow::Result<Vec<u8>> {
        // The thread holds the lock, because it runs on if the request is dropped.
        let _turn = turn;
        let files = serde_json::from_slice(&bytes)?;
        Ok(serde_json::to_vec(&control.plan(files)?)?)
    });
    let plan = task.await.map_err(bad_request)?.map_err(bad_request)?;
    Ok(json_response(StatusCode::OK, plan))
}
