//! `remora tools`

use std::process::ExitCode;
use std::time::Duration;

use super::running::{COMMAND_TIMEOUT, Running};
use super::{Paths, columns};
use crate::protocol::{Json, Listing};
use crate::upstream::State;

/// For a server that runs and says nothing.
const PATIENCE: Duration = Duration::from_secs(20);
const DESCRIPTION_WIDTH: usize = 80;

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
    Running::for_command(paths, async |running| {
        let mut caller = running.caller(args.user)?;
        let patience = |group: &crate::table::Group, _| {
            let is_preparing = group.upstreams().any(|it| it.health().progress.is_some());
            if is_preparing { COMMAND_TIMEOUT } else { PATIENCE }
        };
        running
            .gateway
            .settle(&mut caller, patience)
            .await
            .map_err(|error| anyhow::anyhow!(error.message))?;
        for server in running.control.status().servers {
            let why = match server.state {
                State::Starting => Some("it has not answered".into()),
                State::Failed | State::NeedsLogin => server.last_error,
                _ => None,
            };
            why.iter().for_each(|why| {
                eprintln!("warning: the tools of `{}` are missing: {why}", server.name)
            });
            server
                .warnings
                .iter()
                .for_each(|warning| eprintln!("warning: server `{}`: {warning}", server.name));
        }
        let tools = caller.table.list(&caller.principal, &caller.scope, Listing::Tools, true);
        super::print(&if args.json { format!("{tools}\n") } else { columns::render(&rows(&tools)) })
    })
}

fn rows(tools: &Json) -> Vec<Vec<String>> {
    let row = |tool: &Json| {
        let tool = tool.object().unwrap_or_default();
        let description = tool.text("description").unwrap_or_default();
        let first_line = description.trim().lines().next().unwrap_or_default();
        let mut short: String = first_line.chars().take(DESCRIPTION_WIDTH).collect();
        if short.len() < first_line.len() {
            short.push('…');
        }
        vec![tool.text("name").unwrap_or_default().into(), short]
    };
    tools.items().unwrap_or_default().iter().map(row).collect()
}
