//! An admin's dashboard: warnings, the last hour's traffic, every server's state, and recent failures.

use std::collections::HashMap;

use askama::Template;

use super::server::ServerSummary;
use super::traffic::RecentFailures;
use crate::admin::console::context::RequestContext;
use crate::admin::console::figures::Figures;
use crate::admin::console::format::RichText;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::paths::{encode_segment, entry_path};
use crate::admin::console::render::render;
use crate::admin::console::sorter::{SortKey, Sorter};
use crate::admin::console::stats::{Stats, StatsQuery};
use crate::admin::error::HttpResult;
use crate::config::{Desired, ManagedFault, Section};
use crate::http::Params;
use crate::reconcile::GatewayStatus;
use crate::table::Scope;

const SERVERS: Pagination = Pagination { param: "page", page_size: 50, noun: "servers" };
const MAX_WARNINGS: usize = 50;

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
    failures: RecentFailures<'a>,
    undecided_approvals: usize,
    totals: Totals,
    rows: Vec<ServerRow<'a>>,
    sorter: Sorter<'a>,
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
    traffic: Figures,
}

/// An entry of `managed.yaml` that is left out because it has a fault.
struct IgnoredEntry {
    fault: RichText,
    delete_path: Option<String>,
}

pub async fn show<'a>(cx: &'a RequestContext<'_>) -> HttpResult {
    // The page must work without the request log. `status` says what is wrong with the log.
    let last_hour = StatsQuery { since: "1h", ..Default::default() };
    let stats = Stats::fetch(cx, last_hour).await.unwrap_or_default().without_quiet_start();
    let failures = RecentFailures::fetch(cx, &stats).await;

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
    let row = |server: ServerSummary<'a>| ServerRow {
        traffic: stats.figures_of_server(server.name),
        server,
    };
    let mut rows: Vec<_> = servers.into_iter().map(row).collect();
    let sorter = Sorter::new(&cx.query, "sort", SERVERS.param);
    sorter.sort(&mut rows, ServerRow::sort_key);
    let pager = SERVERS.apply(&cx.query, &mut rows);

    render(&DashboardPage {
        layout: &cx.layout,
        query: &cx.query,
        warnings: status.warnings.iter().take(MAX_WARNINGS).cloned().map(RichText).collect(),
        ignored_entries: ignored_entries(&cx.table.desired),
        awaiting_secret: awaiting_secret(cx),
        undecided_approvals: cx.admin.gateway.undecided_approvals().len(),
        rows,
        sorter,
        status,
        stats,
        failures,
        totals,
        pager,
    })
}

impl ServerRow<'_> {
    fn sort_key(&self, column: &str) -> SortKey {
        match column {
            "requests" | "rate" | "p95" => self.traffic.counts.sort_key(column),
            _ => self.server.sort_key(column),
        }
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
