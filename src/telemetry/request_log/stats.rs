//! Answers the query for statistics: totals, error rates, percentiles and the sizes of results, by
//! group and over time.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::error::QueryError;
use super::json::{micros_to_millis, non_empty};
use super::parameters::{QueryParameters, Whose};
use super::queue::LogQueue;
use crate::store::log::{DAY, GroupFilter, Histogram, StatsSummary, StatsView};
use crate::store::split_account_id;
use crate::telemetry::clock::{now_millis, to_timestamp};

const PARAMETERS: &[&str] = &["since", "by", "user", "server", "name", "limit"];
const DEFAULT_WINDOW: u64 = DAY;
const DEFAULT_GROUP_LIMIT: u64 = 1000;
/// The most groups that a query may ask for.
pub const MAX_GROUP_LIMIT: u64 = 20_000;

#[derive(Clone, Copy)]
enum GroupBy {
    Server,
    Name,
    User,
}

/// One group in the answer. What the query does not group by is empty.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey<'a> {
    server: &'a str,
    /// A tool, prompt, resource or user.
    name: &'a str,
}

pub fn query_stats(
    queue: &LogQueue,
    query: &str,
    only_account: Option<&str>,
    account_ids: impl Fn(&str) -> Vec<String>,
) -> Result<Value, QueryError> {
    let mut parameters = QueryParameters::parse(query, PARAMETERS)?;
    let window = parameters.take_window()?.unwrap_or(DEFAULT_WINDOW);
    let limit =
        parameters.take_number("limit", 1..=MAX_GROUP_LIMIT)?.unwrap_or(DEFAULT_GROUP_LIMIT);
    let group_by = match parameters.take("by").as_deref() {
        None | Some("server") => GroupBy::Server,
        Some("name") => GroupBy::Name,
        Some("user") => GroupBy::User,
        Some(_) => {
            return Err(QueryError::BadParameter("`by` must be server, name or user".into()));
        }
    };
    let whose = parameters.take_user(only_account)?;
    let user = whose.as_ref().map(Whose::name);
    let ids = match &whose {
        Some(Whose::Name(name)) => account_ids(name),
        Some(Whose::Account(id)) => vec![id.clone()],
        None => Vec::new(),
    };

    let (server, name) = (parameters.take("server"), parameters.take("name"));
    if name.is_some() && server.is_none() {
        return Err(QueryError::BadParameter("`name` needs a `server`".into()));
    }
    if server.is_some() && user.is_none() && matches!(group_by, GroupBy::User) {
        let reason = "one server's requests are not counted by user; name a `user` as well";
        return Err(QueryError::BadParameter(reason.into()));
    }

    let is_restricted = only_account.is_some();
    let summary = queue.run_query(move |log| {
        let now = now_millis();
        let first_id = ids.first().map(String::as_str);
        let filter = server.as_deref().map(|server| GroupFilter { server, name: name.as_deref() });
        let summary_of = |view| log.summary(view, filter, window, now);
        let stored_by = if name.is_some() { GroupBy::Name } else { group_by };
        let mut summary = summary_of(stored_view(stored_by, first_id))?;
        for id in ids.iter().skip(1) {
            summary.add(&summary_of(StatsView::NamesOfUser(id))?, false);
        }
        // To their own user these reached no server, so a filter by server must not find them.
        if !is_restricted || filter.is_none() {
            for id in &ids {
                summary.add(&summary_of(StatsView::ConcealedOfUser(id))?, is_restricted);
            }
        }
        Ok(summary)
    })?;

    let mut total = Histogram::default();
    let mut timeline = Vec::new();
    for (start, histogram) in &summary.timeline {
        total.add(histogram);
        timeline.push(with_figures(json!({"time": to_timestamp(*start)}), histogram));
    }
    let window = json!({"since": to_timestamp(summary.since), "step_seconds": summary.step / 1000});
    let mut answer = with_figures(window, &total);
    answer["groups"] = busiest_groups(&summary, group_by, user, limit as usize).into();
    answer["timeline"] = timeline.into();
    Ok(answer)
}

/// One account's requests are stored only by name, however they are to be grouped.
fn stored_view(group_by: GroupBy, account_id: Option<&str>) -> StatsView<'_> {
    if let Some(account_id) = account_id {
        return StatsView::NamesOfUser(account_id);
    }
    match group_by {
        GroupBy::Server => StatsView::Servers,
        GroupBy::Name => StatsView::Names,
        GroupBy::User => StatsView::Users,
    }
}

/// The `limit` groups with the most requests. Groups with equally many are in order of their names.
fn busiest_groups(
    summary: &StatsSummary,
    group_by: GroupBy,
    user: Option<&str>,
    limit: usize,
) -> Vec<Value> {
    let mut groups: Vec<_> = regroup(summary, group_by, user).into_iter().collect();
    groups.sort_by_key(|(_, histogram)| Reverse(histogram.total));
    let mut busiest = Vec::new();
    for (key, histogram) in groups.iter().take(limit) {
        let server = non_empty(key.server);
        let name = non_empty(key.name);
        let heading = match group_by {
            GroupBy::Server => json!({"server": server}),
            GroupBy::Name => json!({"server": server, "name": name}),
            GroupBy::User => json!({"user": name}),
        };
        busiest.push(with_figures(heading, histogram));
    }
    busiest
}

/// Merges the groups of [`stored_view`] into those that were asked for. A histogram is copied only
/// if another is added to it.
fn regroup<'a>(
    summary: &'a StatsSummary,
    group_by: GroupBy,
    user: Option<&'a str>,
) -> BTreeMap<GroupKey<'a>, Cow<'a, Histogram>> {
    let mut merged = BTreeMap::<_, Cow<Histogram>>::new();
    for group in summary.groups.iter() {
        let key = match group_by {
            GroupBy::Server => GroupKey { server: group.server, name: "" },
            GroupBy::Name => GroupKey { server: group.server, name: group.name },
            GroupBy::User => {
                GroupKey { server: "", name: user.unwrap_or(split_account_id(group.name).0) }
            }
        };
        merged
            .entry(key)
            .and_modify(|sum| sum.to_mut().add(group.histogram))
            .or_insert(Cow::Borrowed(group.histogram));
    }
    merged
}

/// Adds a histogram's counts, percentiles and sizes to a JSON object.
fn with_figures(mut object: Value, histogram: &Histogram) -> Value {
    let percentile = |percent| json!(histogram.percentile(percent).map(micros_to_millis));
    object["total"] = json!(histogram.total);
    object["errors"] = json!(histogram.errors);
    object["error_rate"] = json!(histogram.errors as f64 / histogram.total.max(1) as f64);
    object["p50_ms"] = percentile(50);
    object["p95_ms"] = percentile(95);
    object["p99_ms"] = percentile(99);
    object["results"] = json!(histogram.results.count);
    object["result_bytes"] = json!(histogram.results.given);
    object["sent_bytes"] = json!(histogram.results.sent);
    object["max_result_bytes"] = json!(histogram.results.largest);
    object
}
