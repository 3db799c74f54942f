//! `remora plan`: what these files would change, compared with others or with a running daemon.

mod snapshot;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::anyhow;

use super::daemon::{DaemonAddress, DaemonClient};
use super::terminal::{print, print_escaped, print_json, use_color};
use super::{Paths, block_on};
use crate::config::Loader;
use crate::review::Plan;
use snapshot::Snapshot;

#[derive(clap::Args)]
pub struct Args {
    /// Compare with this configuration, or with the one of the same name in this folder
    #[arg(long, value_name = "FILE", conflicts_with_all = ["from_git", "url"])]
    from: Option<PathBuf>,
    /// Compare with the configuration as it is in this Git revision
    #[arg(long, value_name = "REV", conflicts_with = "url")]
    from_git: Option<String>,
    /// Plan for this Git revision instead of the files on disk
    #[arg(long, value_name = "REV")]
    to_git: Option<String>,
    #[command(flatten)]
    daemon: DaemonAddress,
    /// How to print the plan
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Give each change of access a line, instead of grouping many by server
    #[arg(long)]
    full: bool,
    /// Exit with 1 if anything would change
    #[arg(long)]
    exit_code: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Markdown,
    Json,
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let config = &paths.config;
    let before = baseline(&args, config)?;
    let after = match &args.to_git {
        Some(revision) => Snapshot::from_git(config, revision)?,
        None => Snapshot::on_disk(config),
    };
    let plan = match &before {
        Some(before) => plan_offline(config, before, &after)?,
        None => plan_in_daemon(&DaemonClient::new(&args.daemon, paths), &after)?,
    };

    let format = if args.json { Format::Json } else { args.format };
    match format {
        Format::Text => print_escaped(&plan.to_text(use_color(), args.full))?,
        Format::Markdown => print(&plan.to_markdown(args.full))?,
        Format::Json => print_json(&serde_json::to_string_pretty(&plan)?)?,
    }
    Ok(if args.exit_code && !plan.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The files to compare with. `None` means those that the daemon serves.
fn baseline(args: &Args, config: &Path) -> anyhow::Result<Option<Snapshot>> {
    let snapshot = match (&args.from, &args.from_git) {
        (Some(folder), _) if folder.is_dir() => {
            Snapshot::on_disk(&folder.join(config.file_name().unwrap_or_default()))
        }
        (Some(file), _) => Snapshot::on_disk(file),
        (None, Some(revision)) => Snapshot::from_git(config, revision)?,
        (None, None) => return Ok(None),
    };
    Ok(Some(snapshot))
}

/// Both sides are loaded as if they were at `config`. Otherwise each relative path in them would
/// count as a change.
fn plan_offline(config: &Path, before: &Snapshot, after: &Snapshot) -> anyhow::Result<Plan> {
    let with_secrets = true;
    let loader = Loader::offline(config);
    let after = loader.for_bundle(after.bundle(with_secrets)?).load().result?;
    let before = before
        .bundle(with_secrets)
        .map_err(|faults| anyhow!("the configuration to compare with has faults\n\n{faults}"))?;
    let before = loader.for_bundle(before).load().result?;
    Plan::between(before, after)
}

fn plan_in_daemon(daemon: &DaemonClient, after: &Snapshot) -> anyhow::Result<Plan> {
    // The daemon may be on another machine, so files that hold secrets are not sent.
    let with_secrets = false;
    let files = serde_json::to_value(after.bundle(with_secrets)?)?;
    let plan = block_on(daemon.post("/api/plan", &files))?;
    Ok(serde_json::from_value(plan)?)
}
