//! `remora tools`: starts the servers in this process, and lists their tools.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;

use super::running::{IMAGE_TIMEOUT, RunningGateway};
use super::terminal::{note, print, print_json};
use super::{Paths, columns};
use crate::protocol::{Json, Listing};
use crate::reconcile::ServerStatus;
use crate::table::Group;
use crate::upstream::ServerState;
use crate::util::Escaped;

/// How long to wait for a server that runs but does not answer.
const CATALOG_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_DESCRIPTION_CHARS: usize = 80;

#[derive(clap::Args)]
pub struct Args {
    /// List only what this user may use
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Print the full definitions as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    RunningGateway::for_command(paths, paths.loader()?, async |running| {
        let mut caller = running.caller(args.user)?;
        let waited =
            running.gateway.wait_for_catalogs(&mut caller, |group, _| catalog_timeout(group)).await;
        waited.map_err(|error| anyhow!(error.message))?;
        for server in &running.control.status().servers {
            print_warnings(server);
        }

        let is_modern = true;
        let tools = caller.table.list(&caller.principal, &caller.scope, Listing::Tools, is_modern);
        if args.json {
            print_json(&tools.to_string())?;
        } else {
            print(&render(&tools))?;
        }
        Ok(ExitCode::SUCCESS)
    })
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

/// A line for each tool, with its name and the start of its description.
fn render(tools: &Json) -> String {
    let mut rows = Vec::new();
    for tool in tools.items().unwrap_or_default() {
        let tool = tool.object().unwrap_or_default();
        let name = tool.text("name").unwrap_or_default();
        let description = tool.text("description").unwrap_or_default();
        rows.push(vec![name.into(), shorten(&description)]);
    }
    columns::render(&rows)
}

fn shorten(description: &str) -> String {
    let first_line = description.trim().lines().next().unwrap_or_default();
    let mut short: String = first_line.chars().take(MAX_DESCRIPTION_CHARS).collect();
    if short.len() < first_line.len() {
        short.push('…');
    }
    short
}
