//! `remora tools`: lists the tools with what they weigh, from servers that it starts or from `--url`.

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::daemon::{DaemonAddress, DaemonClient};
use super::remote_tools::RemoteTools;
use super::running::RunningGateway;
use super::terminal::{note, print, print_json};
use super::{Paths, block_on, columns};
use crate::protocol::{Json, Listing, Object};
use crate::reconcile::{IMAGE_TIMEOUT, ServerStatus};
use crate::review::count;
use crate::table::{ClientKind, Entry, Group, Scope, make_way_for_reader};
use crate::telemetry::MAX_GROUP_LIMIT;
use crate::upstream::ServerState;
use crate::util::{Escaped, bytes_and_tokens, given_and_sent};

/// How long to wait for a server that runs but does not answer.
const CATALOG_TIMEOUT: Duration = Duration::from_secs(20);
const STATS_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_DESCRIPTION_CHARS: usize = 80;
/// Stands for the server of the gateway's own tool. No server can have this name.
const GATEWAY: &str = "(gateway)";

#[derive(clap::Args)]
pub struct Args {
    /// List only what this user may use
    #[arg(long, value_name = "NAME", conflicts_with = "url")]
    user: Option<String>,
    /// Print the full definitions as JSON, each with its `weight`
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: DaemonAddress,
}

/// A tool as `/mcp` lists it.
struct ListedTool<'a> {
    definition: Object,
    weight: Weight<'a>,
}

impl<'a> ListedTool<'a> {
    fn new(server: Option<&'a str>, definition: Json, results: Option<&'a Results>) -> Self {
        let weight = Weight { server, definition_bytes: definition.as_bytes().len(), results };
        Self { definition: definition.object().unwrap_or_default(), weight }
    }
}

#[derive(Serialize)]
struct Weight<'a> {
    /// `None` with `--url`: a list does not say which server has a tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    server: Option<&'a str>,
    definition_bytes: usize,
    #[serde(flatten)]
    results: Option<&'a Results>,
}

/// What `/api/stats` says of a tool's results in the last day.
#[derive(Serialize, Deserialize)]
struct Results {
    results: u64,
    result_bytes: u64,
    sent_bytes: u64,
    max_result_bytes: u64,
}

/// By the server, and its own name for the tool. Each has at least one result.
type ResultsByTool = HashMap<(Arc<str>, Arc<str>), Results>;

impl Results {
    fn average(&self) -> String {
        let (given, sent) = (self.result_bytes / self.results, self.sent_bytes / self.results);
        format!("{} a result", given_and_sent(given, sent))
    }
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    if let Some(url) = &args.daemon.url {
        let definitions = block_on(RemoteTools::list(url, paths))?.definitions.into_iter();
        let tools: Vec<_> = definitions.map(|tool| ListedTool::new(None, tool, None)).collect();
        return print_tools(&tools, args.json);
    }
    RunningGateway::for_command(paths, paths.loader()?, async |running| {
        let mut caller = running.caller(args.user)?;
        let waited =
            running.gateway.wait_for_catalogs(&mut caller, |group, _| catalog_timeout(group)).await;
        waited.map_err(|error| anyhow!(error.message))?;
        for server in &running.control.status().servers {
            print_warnings(server);
        }

        let listed = caller.table.listed(&caller.principal, &caller.scope);
        let entries = listed.filter(|entry| entry.listing == Listing::Tools).collect();
        let results = recent_results(paths).await;
        print_tools(&listed_tools(entries, &results), args.json)
    })
}

fn print_tools(tools: &[ListedTool], json: bool) -> anyhow::Result<ExitCode> {
    if json {
        print_json(&Json::array(tools.iter().map(with_weight)).to_string())?;
    } else {
        print(&render(tools))?;
        print_totals(tools);
    }
    Ok(ExitCode::SUCCESS)
}

fn catalog_timeout(group: &Group) -> Duration {
    let is_getting_image = group.upstreams().any(|upstream| upstream.health().progress.is_some());
    if is_getting_image { IMAGE_TIMEOUT } else { CATALOG_TIMEOUT }
}

fn print_warnings(server: &ServerStatus) {
    let why_missing = match server.state {
        ServerState::Starting => Some("it has not answered"),
        ServerState::Failed | ServerState::NeedsLogin => server.last_error.as_deref(),
        _ => None,
    };
    if let Some(why) = why_missing {
        note!("warning: the tools of `{}` are missing: {}", server.name, Escaped(why));
    }
    for warning in &server.warnings {
        note!("warning: server `{}`: {}", server.name, Escaped(warning));
    }
}

/// Empty if no daemon is running, or its log cannot be read: the tools are listed all the same.
async fn recent_results(paths: &Paths) -> ResultsByTool {
    let local = DaemonAddress { url: None };
    let daemon = DaemonClient::new(&local, paths);
    let path = format!("/api/stats?by=name&limit={MAX_GROUP_LIMIT}");
    let answer = timeout(STATS_TIMEOUT, daemon.get(&path)).await;
    let Ok(Ok(stats)) = answer else { return ResultsByTool::new() };
    let groups = stats["groups"].as_array().into_iter().flatten();
    let by_tool = groups.filter_map(|group| {
        let tool = (group["server"].as_str()?.into(), group["name"].as_str()?.into());
        Some((tool, Results::deserialize(group).ok().filter(|it| it.results > 0)?))
    });
    by_tool.collect()
}

/// The tools of `entries`, followed by the reader of cut results if one of them has a cap.
fn listed_tools<'a>(
    mut entries: Vec<&'a Entry>,
    results: &'a ResultsByTool,
) -> Vec<ListedTool<'a>> {
    let reader = make_way_for_reader(&mut entries, &Scope::All, ClientKind::FULL.has_apps);
    let tools = entries.iter().map(|&entry| {
        let results = results.get(&(entry.server.clone(), entry.upstream_name.clone()));
        ListedTool::new(Some(&entry.server), entry.render(&Scope::All, ClientKind::FULL), results)
    });
    tools.chain(reader.map(|reader| ListedTool::new(Some(GATEWAY), reader, None))).collect()
}

fn with_weight(tool: &ListedTool) -> Json {
    tool.definition.clone().with("weight", Json::of(&tool.weight)).into()
}

/// A line for each tool: its name, its weights, and the start of its description.
fn render(tools: &[ListedTool]) -> String {
    let has_results = tools.iter().any(|tool| tool.weight.results.is_some());
    let mut rows = Vec::new();
    for ListedTool { definition, weight } in tools {
        let name = definition.text("name").unwrap_or_default();
        let mut row = vec![name.into(), ByteSize(weight.definition_bytes as u64).to_string()];
        if has_results {
            row.push(weight.results.map(Results::average).unwrap_or_default());
        }
        row.push(shorten(&definition.text("description").unwrap_or_default()));
        rows.push(row);
    }
    columns::render(&rows)
}

/// On stderr, so that each line of stdout is a tool.
fn print_totals(tools: &[ListedTool]) {
    let print_total = |label: &str, tools: &[ListedTool]| {
        let bytes = tools.iter().map(|tool| tool.weight.definition_bytes as u64).sum();
        note!("{label}: {}, {}", count(tools.len(), "tool"), bytes_and_tokens(bytes));
    };
    let by_server: Vec<_> = tools.chunk_by(|a, b| a.weight.server == b.weight.server).collect();
    for of_server in &by_server {
        print_total(of_server[0].weight.server.unwrap_or("in all"), of_server);
    }
    if by_server.len() > 1 {
        print_total("in all", tools);
    }
}

pub fn shorten(description: &str) -> String {
    let first_line = description.trim().lines().next().unwrap_or_default();
    let mut short: String = first_line.chars().take(MAX_DESCRIPTION_CHARS).collect();
    if short.len() < first_line.len() {
        short.push('…');
    }
    short
}
