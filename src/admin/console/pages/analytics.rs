//! The analytics page: charts of the requests, and their counts by server, name or user.

use std::cmp::Reverse;

use askama::Template;

use crate::admin::console::context::RequestContext;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::render::render;
use crate::admin::console::stats::{Aggregate, Stats};
use crate::admin::error::HttpResult;
use crate::http::Params;
use crate::telemetry::MAX_GROUP_LIMIT;

const ROWS: Pagination = Pagination { param: "page", page_size: 25, noun: "rows" };

/// The choices for `since`, each with its label.
pub const PERIODS: [(&str, &str); 5] =
    [("15m", "15 minutes"), ("1h", "Hour"), ("24h", "Day"), ("7d", "Week"), ("30d", "30 days")];

#[derive(Template)]
#[template(path = "analytics.html")]
struct AnalyticsPage<'a> {
    layout: &'a Layout,
    query: &'a Params,
    since: &'a str,
    group_by: &'a str,
    /// Whether the rows have the sizes of results, in place of errors and latencies.
    shows_results: bool,
    stats: Stats,
    rows: Vec<Row>,
    pager: Pager,
}

struct Row {
    label: String,
    /// The query that finds its requests on the log's page.
    log_link: Option<String>,
    /// Its requests or bytes, beside those of the group with the most.
    percent_of_first: u64,
    group: Aggregate,
}

pub async fn show(cx: &RequestContext<'_>) -> HttpResult {
    let since = cx.query.get_or("since", "24h");
    let group_by = cx.query.get_or("by", "server");
    let mut stats_query = Params::default();
    stats_query.add("limit", MAX_GROUP_LIMIT.to_string());
    stats_query.add("since", since);
    let mut stats = Stats::fetch(cx, &stats_query.encode_with("by", group_by)).await?;

    let mut groups = std::mem::take(&mut stats.groups);
    let shows_results = cx.query.get("sort") == "sent";
    let amount = |group: &Aggregate| if shows_results { group.sent_bytes } else { group.total };
    groups.sort_by_key(|group| Reverse(amount(group)));
    let most = groups.first().map_or(1, |first| amount(first).max(1));
    let filter = cx.query.word_filter("q");
    groups.retain(|group| filter.matches(&label(group, group_by)));
    let pager = ROWS.apply(&cx.query, &mut groups);
    let rows = groups.into_iter().map(|group| Row {
        label: label(&group, group_by),
        log_link: log_link(&group, since),
        percent_of_first: (100 * amount(&group)).div_ceil(most),
        group,
    });
    render(&AnalyticsPage {
        layout: &cx.layout,
        query: &cx.query,
        since,
        group_by,
        shows_results,
        stats,
        rows: rows.collect(),
        pager,
    })
}

fn label(group: &Aggregate, group_by: &str) -> String {
    match (&group.server, &group.name, &group.user) {
        (Some(server), Some(name), _) => format!("{server}/{name}"),
        (Some(label), _, _) | (_, Some(label), _) | (_, _, Some(label)) => label.clone(),
        (None, None, None) if group_by == "user" => "No user".into(),
        (None, None, None) => "The gateway itself".into(),
    }
}

/// `None` if the group has nothing that the log can be filtered by.
fn log_link(group: &Aggregate, since: &str) -> Option<String> {
    let mut filters = Params::default();
    for (name, value) in [("server", &group.server), ("name", &group.name), ("user", &group.user)] {
        if let Some(value) = value {
            filters.add(name, value);
        }
    }
    if filters.is_empty() { None } else { Some(filters.link_with("since", since)) }
}
