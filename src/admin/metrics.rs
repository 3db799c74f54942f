//! `GET /metrics`, for Prometheus.

use std::net::SocketAddr;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};

use super::auth::RequiredScope;
use super::error::HttpResult;
use super::service::Admin;
use crate::http::RequestBody;
use crate::telemetry::{METRICS_CONTENT_TYPE, ServerGauge};

pub async fn handle(
    admin: &Admin,
    headers: &HeaderMap,
    body: &mut RequestBody,
    client: Option<SocketAddr>,
) -> HttpResult {
    if !admin.desired().settings.telemetry.public_metrics {
        let actor = admin.require_scope(headers, client, RequiredScope::Metrics).await?;
        body.charge_to(actor.holder(), &admin.gateway.capacity.memory);
    }
    let status = admin.control.status();
    let groups = status.tool_groups.iter().map(|group| ServerGauge {
        name: &group.name,
        state: group.state.as_str(),
        restarts: 0,
        tools: group.tools,
        egress_refusals: None,
    });
    let gauges: Vec<_> = status
        .servers
        .iter()
        .map(|server| ServerGauge {
            name: &server.name,
            state: server.state.as_str(),
            restarts: server.restarts,
            tools: server.tools,
            egress_refusals: server.egress_refusals,
        })
        .chain(groups)
        .collect();
    let pending = admin.gateway.undecided_approvals().len();
    let shared = status.shared_state.as_ref();
    let text = admin.gateway.telemetry.render_metrics(&gauges, status.generation, pending, shared);
    let mut response = Response::new(text.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(METRICS_CONTENT_TYPE));
    Ok(response)
}
