//! `POST /api/plan`: what the files in the request would change.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;

use crate::http::{HttpError, json_response};
use crate::reconcile::Control;

const PATIENCE: Duration = Duration::from_secs(30);

pub async fn answer(control: &Arc<Control>, body: Incoming) -> Result<Response<Bytes>, HttpError> {
    let limit = control.current.load().desired.settings.limits.request_size;
    let control = control.clone();
    let plan = async {
        let body = tokio::time::timeout(PATIENCE, Limited::new(body, limit).collect()).await?;
        let body = body.map_err(|error| {
            anyhow::anyhow!("cannot read the files within limits.request_size: {error}")
        })?;
        let files = serde_json::from_slice(&body.to_bytes())?;
        tokio::task::spawn_blocking(move || Ok(serde_json::to_vec(&control.plan(files)?)?)).await?
    };
    let refuse =
        |error: anyhow::Error| HttpError::new(StatusCode::BAD_REQUEST, format!("{error:#}"));
    plan.await.map(|plan: Vec<u8>| json_response(StatusCode::OK, plan)).map_err(refuse)
}
