//! The analytics page: charts of the requests, and their counts by server, name or user.

use askama::Template;

use crate::admin::console::context::RequestContext;
use crate::admin::console::figures::Figures;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::paths::{entry_path, tool_path};
use crate::admin::console::render::render;
use crate::admin::console::sorter::{SortKey, Sorter};
use crate::admin::console::stats::{Aggregate, PERIODS, Stats, StatsQuery};
use crate::admin::error::HttpResult;
use crate::config::Section;
use crate::http::Params;

const ROWS: Pagination = Pagination { param: "page", page_size: 25, noun: "rows" };

#[derive(Template)]
#[template(path = "analytics.html")]
struct AnalyticsPage<'a> {
    layout: &'a Layout,
    query: &'a Params,
    /// Whether the rows have the sizes of results, in place of errors and latencies.
    shows_sizes: bool,
    stats: Stats,
    rows: Vec<Row>,
    sorter: Sorter<'a>,
    pager: Pager,
}

struct Row {
    label: String,
    /// The page of its server, tool or user, if there still is one.
    path: Option<String>,
    /// Its requests or bytes, beside those of the group with the most.
    percent_of_most: u64,
    figures: Figures,
}

pub async fn show(cx: &RequestContext<'_>) -> HttpResult {
    let by = cx.query.get_or("by", "server");
    let mut stats = Stats::fetch_chosen_period(cx, StatsQuery { by, ..Default::default() }).await?;

    let mut groups = std::mem::take(&mut stats.groups);
    let shows_sizes = cx.query.get("show") == "sizes";
    let amount = |group: &Aggregate| if shows_sizes { group.sent_bytes } else { group.total };
    let most = groups.iter().map(amount).max().unwrap_or(0).max(1);
    let filter = cx.query.word_filter("q");
    groups.retain(|group| filter.matches(&label(group, by)));
    let default_order = if shows_sizes { "-sent" } else { "-requests" };
    let sorter = Sorter::new(&cx.query, "sort", ROWS.param).or(default_order);
    sorter.sort(&mut groups, |group, column| match column {
        "name" => SortKey::text(&label(group, by)),
        _ => group.sort_key(column),
    });
    let pager = ROWS.apply(&cx.query, &mut groups);
    let rows = groups.iter().map(|group| Row {
        label: label(group, by),
        path: page_of(cx, group),
        percent_of_most: (100 * amount(group)).div_ceil(most),
        figures: stats.figures_of(group),
    });
    let rows = rows.collect();
    render(&AnalyticsPage {
        layout: &cx.layout,
        query: &cx.query,
        shows_sizes,
        stats,
        rows,
        sorter,
        pager,
    })
}

fn label(group: &Aggregate, by: &str) -> String {
    match (&group.server, &group.name, &group.user) {
        (Some(server), Some(name), _) => format!("{server}/{name}"),
        (Some(label), _, _) | (_, Some(label), _) | (_, _, Some(label)) => label.clone(),
        (None, None, None) if by == "user" => "No user".into(),
        (None, None, None) => "The gateway itself".into(),
    }
}

fn page_of(cx: &RequestContext, group: &Aggregate) -> Option<String> {
    if let Some(user) = &group.user {
        return cx.table.desired.user(user).map(|_| entry_path(Section::Users, user));
    }
    let server = cx.visible_group(group.server.as_deref()?).ok()?;
    match &group.name {
        Some(name) => cx.visible_tool(server, name).map(|_| tool_path(&server.name, name)),
        None => Some(entry_path(Section::Servers, &server.name)),
    }
}
