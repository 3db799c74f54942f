//! The page of the request log.

use askama::Template;
use serde::Deserialize;
use serde_json::Value;

use crate::admin::console::alert::Alert;
use crate::admin::console::context::RequestContext;
use crate::admin::console::figures::FAILURES;
use crate::admin::console::format::{Time, format_millis};
use crate::admin::console::layout::Layout;
use crate::admin::console::paths::tool_path;
use crate::admin::console::render::render_with_alert;
use crate::admin::console::sorter::{SortKey, Sorter};
use crate::admin::console::stats::PERIODS;
use crate::admin::error::{HttpResult, internal_error};
use crate::http::Params;
use crate::protocol::Method;
use crate::telemetry::RequestStatus;
use crate::util::given_and_sent;

const PAGE_SIZE: usize = 50;
const RECENT_FAILURES: usize = 5;

/// The filters that come with a figure's link, and have no control of their own. Each has the words
/// before and after its value.
const LINKED_FILTERS: [(&str, &str, &str); 6] = [
    ("since", "Since", ""),
    ("until", "Before", ""),
    ("min_ms", "Took at least", "ms"),
    ("min_bytes", "Result of at least", "bytes"),
    ("without", "With no", ""),
    ("key", "By the key", ""),
];

#[derive(Template)]
#[template(path = "log.html")]
struct LogPage<'a> {
    layout: &'a Layout,
    query: &'a Params,
    servers: Vec<&'a str>,
    statuses: Vec<&'static str>,
    chips: Vec<Chip<'a>>,
    table: RequestTable<'a>,
    alert: Option<Alert>,
}

/// One of [`LINKED_FILTERS`] that is in force.
struct Chip<'a> {
    name: &'static str,
    before: &'static str,
    value: &'a str,
    time: Option<Time>,
    after: &'static str,
    /// The same page without it.
    removal: String,
}

#[derive(Template)]
#[template(path = "parts/requests.html")]
pub struct RequestTable<'a> {
    layout: &'a Layout,
    sorter: Sorter<'a>,
    requests: LoggedRequests,
}

/// What `/api/logs` returns.
#[derive(Default, Deserialize)]
struct LoggedRequests {
    entries: Vec<LoggedRequest>,
    /// The cursor of the next older page.
    next: Option<String>,
}

#[derive(Deserialize)]
struct LoggedRequest {
    id: u64,
    time: Time,
    user: Option<String>,
    account: Option<u32>,
    key: Option<String>,
    server: Option<String>,
    method: Option<String>,
    name: Option<String>,
    duration_ms: f64,
    result_bytes: Option<u64>,
    sent_bytes: Option<u64>,
    status: String,
    error: Option<String>,
    decided_by: Option<String>,
    trace_id: Option<String>,
    arguments: Option<Value>,
}

pub async fn show(cx: &RequestContext<'_>) -> HttpResult {
    let filters = Params::parse(cx.query.encode_with("order", ""));
    let (requests, alert) = match LoggedRequests::fetch(cx, &filters, PAGE_SIZE).await {
        Ok(requests) => (requests, None),
        Err(error) => (LoggedRequests::default(), Some(Alert::new(&error))),
    };
    // Only an admin is shown that a request was denied.
    let statuses = RequestStatus::ALL.into_iter();
    let statuses = statuses.filter(|&status| cx.actor.is_admin || status != RequestStatus::Denied);
    let mut servers = cx.visible_server_names();
    // The log outlives a server.
    servers.extend(cx.query.get_non_empty("server").filter(|name| !servers.contains(name)));
    let page = LogPage {
        layout: &cx.layout,
        query: &cx.query,
        servers,
        statuses: statuses.map(RequestStatus::name).collect(),
        chips: chips(&cx.query),
        table: RequestTable::new(cx, requests),
        alert,
    };
    render_with_alert(&page, page.alert.as_ref())
}

fn chips(query: &Params) -> Vec<Chip<'_>> {
    let from_newest = Params::parse(query.encode_with("cursor", ""));
    let mut chips = Vec::new();
    for (name, before, after) in LINKED_FILTERS {
        let Some(value) = query.get_non_empty(name) else { continue };
        if name == "since" && PERIODS.iter().any(|(period, _)| *period == value) {
            continue;
        }
        let time = value.parse().ok().map(Time);
        let removal = from_newest.link_with(name, "");
        chips.push(Chip { name, before, value, time, after, removal });
    }
    chips
}

impl<'a> RequestTable<'a> {
    /// Only the page is sorted: the log itself can be read in no order but that of time.
    fn new(cx: &'a RequestContext, mut requests: LoggedRequests) -> Self {
        let sorter = Sorter::new(&cx.query, "order", "").or("-time");
        sorter.sort(&mut requests.entries, LoggedRequest::sort_key);
        Self { layout: &cx.layout, sorter, requests }
    }

    pub async fn latest_failures(
        cx: &'a RequestContext<'_>,
        mut filters: Params,
    ) -> HttpResult<Self> {
        filters.add("status", FAILURES);
        Ok(Self::new(cx, LoggedRequests::fetch(cx, &filters, RECENT_FAILURES).await?))
    }

    pub fn is_empty(&self) -> bool {
        self.requests.entries.is_empty()
    }
}

impl LoggedRequests {
    async fn fetch(cx: &RequestContext<'_>, filters: &Params, limit: usize) -> HttpResult<Self> {
        let query = filters.encode_with("limit", &limit.to_string());
        let answer = cx.admin.logs(&cx.actor, &query).await?;
        let mut requests: Self = serde_json::from_value(answer).map_err(internal_error)?;
        for error in requests.entries.iter_mut().filter_map(|entry| entry.error.as_mut()) {
            *error = cx.shown_error(error);
        }
        Ok(requests)
    }
}

impl LoggedRequest {
    fn sort_key(&self, column: &str) -> SortKey {
        let text = |text: &Option<String>| text.as_deref().map_or(SortKey::Nothing, SortKey::text);
        match column {
            "status" => SortKey::text(&self.status),
            "user" => text(&self.user),
            "server" => text(&self.server),
            "name" => SortKey::text(self.title()),
            "result" => self.result_bytes.map_or(SortKey::Nothing, SortKey::Number),
            "took" => SortKey::Number((self.duration_ms * 1000.0) as u64),
            _ => SortKey::Number(self.id),
        }
    }

    fn title(&self) -> &str {
        self.name.as_deref().or(self.method.as_deref()).unwrap_or("–")
    }

    fn tool_path(&self) -> Option<String> {
        if self.method.as_deref() != Some(Method::CallTool.as_str()) {
            return None;
        }
        Some(tool_path(self.server.as_deref()?, self.name.as_deref()?))
    }

    fn duration(&self) -> String {
        format_millis(self.duration_ms)
    }

    fn result_size(&self) -> Option<String> {
        Some(given_and_sent(self.result_bytes?, self.sent_bytes?))
    }

    /// The label and the value of each field that the request has.
    fn details(&self) -> Vec<(&'static str, String)> {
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
