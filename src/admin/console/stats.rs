//! The statistics of the request log, as `/api/stats` returns them.

use serde::Deserialize;

use super::context::RequestContext;
use super::format::Time;
use super::sorter::SortKey;
use crate::admin::error::{HttpResult, internal_error};
use crate::http::Params;
use crate::telemetry::MAX_GROUP_LIMIT;

/// The choices for `since`, each with its label.
pub const PERIODS: [(&str, &str); 5] =
    [("15m", "15 minutes"), ("1h", "Hour"), ("24h", "Day"), ("7d", "Week"), ("30d", "30 days")];

const MIN_STEPS: usize = 15;

/// Which requests to count, and how to group them. What is empty does not narrow.
#[derive(Clone, Copy, Default)]
pub struct StatsQuery<'a> {
    pub since: &'a str,
    pub by: &'a str,
    pub server: &'a str,
    pub name: &'a str,
    pub user: &'a str,
}

#[derive(Default, Deserialize)]
pub struct Stats {
    #[serde(flatten)]
    pub overall: Aggregate,
    /// The start of the first step.
    pub since: Option<Time>,
    /// The length of one step of the timeline.
    pub step_seconds: u32,
    /// The busiest comes first.
    pub groups: Vec<Aggregate>,
    pub timeline: Vec<Aggregate>,
    /// What was asked for, as a duration.
    #[serde(skip)]
    pub period: String,
    #[serde(skip)]
    pub grouped_by: String,
    /// The query string that picks the same requests from the log, at any time.
    #[serde(skip)]
    pub filters: String,
    /// That of the console's links.
    #[serde(skip)]
    pub prefix: String,
}

/// The counts, latencies and sizes of some requests: all, a group, or a step of the timeline.
#[derive(Clone, Default, Deserialize)]
pub struct Aggregate {
    pub server: Option<String>,
    pub name: Option<String>,
    pub user: Option<String>,
    pub time: Option<Time>,
    pub total: u64,
    pub errors: u64,
    pub p50_ms: Option<f64>,
    pub p95_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    /// How many results of tools were weighed.
    pub results: u64,
    pub result_bytes: u64,
    pub sent_bytes: u64,
    pub max_result_bytes: u64,
}

impl Stats {
    pub async fn fetch(cx: &RequestContext<'_>, query: StatsQuery<'_>) -> HttpResult<Self> {
        let mut params = Params::default();
        params.add("server", query.server);
        params.add("name", query.name);
        params.add("user", query.user);
        let filters = params.encode_with("", "");
        params.add("since", query.since);
        params.add("by", query.by);
        let encoded = params.encode_with("limit", &MAX_GROUP_LIMIT.to_string());
        let answer = cx.admin.stats(&cx.actor, &encoded).await?;
        Ok(Self {
            period: query.since.into(),
            grouped_by: query.by.into(),
            filters,
            prefix: cx.layout.prefix.clone(),
            ..serde_json::from_value(answer).map_err(internal_error)?
        })
    }

    /// Of the period that the reader has chosen. By default that is the day, or the hour if it has
    /// all of the day's requests: on a new gateway, a day's chart would be one bar.
    pub async fn fetch_chosen_period(
        cx: &RequestContext<'_>,
        query: StatsQuery<'_>,
    ) -> HttpResult<Self> {
        if let Some(since) = cx.query.get_non_empty("since") {
            return Self::fetch(cx, StatsQuery { since, ..query }).await;
        }
        let day = Self::fetch(cx, StatsQuery { since: "24h", ..query }).await?;
        // The last 60 minutes lie in the last two steps.
        if day.timeline.iter().rev().skip(2).any(|step| step.total > 0) {
            return Ok(day.without_quiet_start());
        }
        let hour = Self::fetch(cx, StatsQuery { since: "1h", ..query }).await?;
        let stats = if hour.overall.total >= day.overall.total { hour } else { day };
        Ok(stats.without_quiet_start())
    }

    /// Drops the steps before the first request, so that the first few are not lost at a chart's edge.
    pub fn without_quiet_start(mut self) -> Self {
        let quiet = self.timeline.iter().position(|step| step.total > 0).unwrap_or(0);
        self.timeline.drain(..quiet.min(self.timeline.len().saturating_sub(MIN_STEPS)));
        self
    }
}

impl Aggregate {
    pub fn sort_key(&self, column: &str) -> SortKey {
        let micros = |millis: Option<f64>| millis.map(|millis| (millis * 1000.0) as u64);
        let number = match column {
            "requests" => Some(self.total),
            "errors" => Some(self.errors),
            "rate" => self.errors.saturating_mul(1_000_000).checked_div(self.total),
            "p50" => micros(self.p50_ms),
            "p95" => micros(self.p95_ms),
            "p99" => micros(self.p99_ms),
            "result" => self.result_bytes.checked_div(self.results),
            "largest" => Some(self.max_result_bytes),
            "sent" => Some(self.sent_bytes),
            _ => None,
        };
        number.map_or(SortKey::Nothing, SortKey::Number)
    }
}
