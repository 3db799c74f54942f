//! The dashboard: warnings, the last hour's traffic, every server's state, and recent failures.

use std::collections::HashMap;

use askama::Template;

use super::log::LoggedRequests;
use super::server::ServerSummary;
use crate::admin::console::context::RequestContext;
use crate::admin::console::format::RichText;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::paths::{encode_segment, entry_path};
use crate::admin::console::render::render;
use crate::admin::console::stats::{Aggregate, Stats};
use crate::admin::error::HttpResult;
use crate::config::{Desired, ManagedFault, Section};
use crate::http::Params;
use crate::reconcile::GatewayStatus;
use crate::table::Scope;

const SERVERS: Pagination = Pagination { param: "page", page_size: 50, noun: "servers" };
const MAX_WARNINGS: usize = 50;
const RECENT_FAILURES_QUERY: &str =
    "since=1h&limit=5&status=error,denied,rate_limited,unauthorized";

#[derive(Template)]
#[template(path = "dashboard.html")]
struct DashboardPage<'a> {
    layout: &'a Layout,
    query: &'a Params,
    status: GatewayStatus,
    warnings: Vec<RichText>,
    ignored_entries: Vec<IgnoredEntry>,
    /// The servers for which they have yet to give a secret.
    awaiting_secret: Vec<&'a str>,
    stats: Stats,
    failures: LoggedRequests,
    totals: Totals,
    rows: Vec<ServerRow<'a>>,
    pager: Pager,
}

/// Over all servers, whatever the filter and the page.
struct Totals {
    servers: usize,
    needing_attention: usize,
    tools: usize,
}

struct ServerRow<'a> {
    server: ServerSummary<'a>,
    traffic: Aggregate,
}

/// An entry of `managed.yaml` that is left out because it has a fault.
struct IgnoredEntry {
    fault: RichText,
    delete_path: Option<String>,
}

pub async fn show(cx: &RequestContext<'_>) -> HttpResult {
    // The page must work without the request log. `status` says what is wrong with the log.
    let stats = Stats::fetch(cx, "since=1h").await.unwrap_or_default();
    let failures = LoggedRequests::fetch(cx, RECENT_FAILURES_QUERY).await.unwrap_or_default();

    let mut status = cx.admin.control.status();
    let statuses = status.servers.drain(..).map(|server| (server.name.clone(), server));
    let mut statuses: HashMap<_, _> = statuses.collect();
    let mut servers: Vec<_> = cx
        .visible_groups()
        .map(|group| ServerSummary::new(cx, group, statuses.remove(&*group.name)))
        .collect();
    let totals = Totals {
        servers: servers.len(),
        needing_attention: servers.iter().filter(|server| server.needs_attention()).count(),
        tools: servers.iter().map(|server| server.tools).sum(),
    };
    let filter = cx.query.word_filter("q");
    servers.retain(|server| {
        filter.matches(&format!("{} {} {}", server.name, server.title, server.state_label()))
    });
    // Those that need attention come first.
    servers.sort_by_key(|server| !server.needs_attention());
    let pager = SERVERS.apply(&cx.query, &mut servers);

    render(&DashboardPage {
        layout: &cx.layout,
        query: &cx.query,
        warnings: status.warnings.iter().take(MAX_WARNINGS).cloned().map(RichText).collect(),
        ignored_entries: ignored_entries(&cx.table.desired),
        awaiting_secret: awaiting_secret(cx),
        rows: servers.into_iter().map(|server| ServerRow::new(server, &stats)).collect(),
        status,
        stats,
        failures,
        totals,
        pager,
    })
}

impl<'a> ServerRow<'a> {
    fn new(server: ServerSummary<'a>, stats: &Stats) -> Self {
        let group = stats.groups.iter().find(|group| group.server.as_deref() == Some(server.name));
        Self { server, traffic: group.cloned().unwrap_or_default() }
    }
}

fn awaiting_secret<'a>(cx: &'a RequestContext) -> Vec<&'a str> {
    let groups = cx.table.personal_groups_in(&Scope::All);
    let awaiting = groups.filter(|group| cx.table.awaits_secret(&cx.principal, group));
    awaiting.map(|group| &*group.name).collect()
}

fn ignored_entries(desired: &Desired) -> Vec<IgnoredEntry> {
    desired
        .managed_faults
        .iter()
        .filter(|fault| fault.is_ignored)
        .take(MAX_WARNINGS)
        .map(|fault| IgnoredEntry {
            fault: RichText::sentence(&fault.to_string()),
            delete_path: delete_path(fault),
        })
        .collect()
}

/// `None` if the fault is the whole file's.
fn delete_path(fault: &ManagedFault) -> Option<String> {
    if fault.kind == "key" {
        let (user, key) = fault.name.split_once('/')?;
        let user_path = entry_path(Section::Users, user);
        return Some(format!("{user_path}/keys/{}/delete", encode_segment(key)));
    }
    let section = Section::from_key(&format!("{}s", fault.kind))?;
    Some(format!("{}/delete", entry_path(section, &fault.name)))
}
