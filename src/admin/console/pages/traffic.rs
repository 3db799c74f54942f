//! The traffic of one server, tool or user: its figures, its charts and its latest failures.

use askama::Template;

use super::log::RequestTable;
use crate::admin::console::context::RequestContext;
use crate::admin::console::stats::{PERIODS, Stats, StatsQuery};
use crate::http::Params;

#[derive(Template)]
#[template(path = "parts/traffic.html")]
pub struct Traffic<'a> {
    query: &'a Params,
    pub stats: Stats,
    /// Why there are no statistics.
    problem: Option<String>,
    pub failures: RecentFailures<'a>,
}

#[derive(Template)]
#[template(path = "parts/failures.html")]
pub struct RecentFailures<'a> {
    /// With the link to all of them.
    found: Option<(RequestTable<'a>, String)>,
}

impl<'a> Traffic<'a> {
    /// The rest of a page must work without the request log.
    pub async fn fetch(cx: &'a RequestContext<'_>, query: StatsQuery<'_>) -> Self {
        let (stats, problem) = match Stats::fetch_chosen_period(cx, query).await {
            Ok(stats) => (stats, None),
            Err(error) => (Stats::default(), Some(error.message)),
        };
        let failures = RecentFailures::fetch(cx, &stats).await;
        Self { query: &cx.query, stats, problem, failures }
    }
}

impl<'a> RecentFailures<'a> {
    /// The latest of those that `stats` has counted.
    pub async fn fetch(cx: &'a RequestContext<'_>, stats: &Stats) -> Self {
        let figures = stats.figures();
        let Some(link) = figures.errors().link else { return Self { found: None } };
        let table = RequestTable::latest_failures(cx, figures.filters).await;
        Self { found: table.ok().filter(|table| !table.is_empty()).map(|table| (table, link)) }
    }
}
