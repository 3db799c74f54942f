//! The page of the request log.

use askama::Template;
use serde::Deserialize;
use serde_json::Value;

use crate::admin::console::alert::Alert;
use crate::admin::console::context::RequestContext;
use crate::admin::console::format::{Time, format_millis};
use crate::admin::console::layout::Layout;
use crate::admin::console::render::render_with_alert;
use crate::admin::error::{HttpResult, internal_error};
use crate::http::Params;
use crate::telemetry::RequestStatus;
use crate::util::given_and_sent;

const PAGE_SIZE: usize = 50;

#[derive(Template)]
#[template(path = "log.html")]
struct LogPage<'a> {
    layout: &'a Layout,
    query: &'a Params,
    servers: Vec<&'a str>,
    statuses: Vec<&'static str>,
    requests: LoggedRequests,
    alert: Option<Alert>,
}

/// What `/api/logs` returns.
#[derive(Default, Deserialize)]
pub struct LoggedRequests {
    pub entries: Vec<LoggedRequest>,
    /// The cursor of the next older page.
    next: Option<String>,
}

#[derive(Deserialize)]
pub struct LoggedRequest {
    pub id: u64,
    pub time: Time,
    pub user: Option<String>,
    account: Option<u32>,
    key: Option<String>,
    pub server: Option<String>,
    pub method: Option<String>,
    pub name: Option<String>,
    duration_ms: f64,
    result_bytes: Option<u64>,
    sent_bytes: Option<u64>,
    pub status: String,
    pub error: Option<String>,
    decided_by: Option<String>,
    trace_id: Option<String>,
    arguments: Option<Value>,
}

pub async fn show(cx: &RequestContext<'_>) -> HttpResult {
    let log_query = cx.query.encode_with("limit", &PAGE_SIZE.to_string());
    let (requests, alert) = match LoggedRequests::fetch(cx, &log_query).await {
        Ok(requests) => (requests, None),
        Err(error) => (LoggedRequests::default(), Some(Alert::new(&error))),
    };
    // Only an admin is shown that a request was denied.
    let statuses = RequestStatus::ALL.into_iter();
    let statuses = statuses.filter(|&status| cx.actor.is_admin || status != RequestStatus::Denied);
    let page = LogPage {
        layout: &cx.layout,
        query: &cx.query,
        servers: cx.visible_server_names(),
        statuses: statuses.map(RequestStatus::name).collect(),
        requests,
        alert,
    };
    render_with_alert(&page, page.alert.as_ref())
}

impl LoggedRequests {
    pub async fn fetch(cx: &RequestContext<'_>, query: &str) -> HttpResult<Self> {
        serde_json::from_value(cx.admin.logs(&cx.actor, query).await?).map_err(internal_error)
    }
}

impl LoggedRequest {
    pub fn duration(&self) -> String {
        format_millis(self.duration_ms)
    }

    pub fn result_size(&self) -> Option<String> {
        Some(given_and_sent(self.result_bytes?, self.sent_bytes?))
    }

    /// The label and the value of each field that the request has.
    pub fn details(&self) -> Vec<(&'static str, String)> {
        let fields = [
            ("Method", self.method.clone()),
            ("Server", self.server.clone()),
            ("Name", self.name.clone()),
            ("User", self.user.clone()),
            ("Account", self.account.map(|number| number.to_string())),
            ("Key", self.key.clone()),
            ("Took", Some(self.duration())),
            ("Result", self.result_size()),
            ("Error", self.error.clone()),
            ("Decided by", self.decided_by.clone()),
            ("Trace ID", self.trace_id.clone()),
            ("Arguments", self.arguments.as_ref().map(Value::to_string)),
        ];
        fields.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
    }
}
