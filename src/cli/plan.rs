//! `remora plan`: what these files would change.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, anyhow, ensure};

use super::Paths;
use super::daemon::Remote;
use crate::config::{Bundle, Faults, Loader};
use crate::review::Plan;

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
    remote: Remote,
    /// How to print the plan
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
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
    let before = match (&args.from, &args.from_git) {
        (Some(folder), _) if folder.is_dir() => {
            Some(Tree::at(&folder.join(config.file_name().unwrap_or_default())))
        }
        (Some(file), _) => Some(Tree::at(file)),
        (_, Some(revision)) => Some(Tree::in_git(config, revision)?),
        (None, None) => None,
    };
    let after = match &args.to_git {
        Some(revision) => Tree::in_git(config, revision)?,
        None => Tree::at(config),
    };
    let plan = match before {
        Some(before) => {
            let here = Loader::offline(config);
            let after = here.for_bundle(after.bundle(true)?).load().result?;
            let before = before.bundle(true).map_err(|faults| {
                anyhow!("the configuration to compare with has faults\n\n{faults}")
            })?;
            Plan::between(here.for_bundle(before).load().result?, after)?
        }
        None => {
            let files = serde_json::to_value(after.bundle(false)?)?;
            serde_json::from_value(super::block_on(args.remote.post(paths, "/api/plan", &files))?)?
        }
    };
    super::print(&match args.format {
        Format::Text if !args.json => plan.to_text(in_color()),
        Format::Markdown => plan.to_markdown(),
        _ => serde_json::to_string_pretty(&plan)? + "\n",
    })?;
    Ok(if args.exit_code && !plan.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

pub(super) fn in_color() -> bool {
    std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// A configuration on disk, for as long as this lives.
struct Tree {
    /// `None` in a revision from before there was one.
    config: Option<PathBuf>,
    _checkout: Option<tempfile::TempDir>,
}

impl Tree {
    fn at(config: &Path) -> Self {
        Self { config: Some(config.into()), _checkout: None }
    }

    /// Checks the revision out through an index of its own, so the repository is left as it is.
    fn in_git(config: &Path, revision: &str) -> anyhow::Result<Self> {
        let (scratch, config) = (tempfile::tempdir()?, std::path::absolute(config)?);
        let git = |folder: &Path, arguments: &[&str]| {
            let mut command = Command::new("git");
            command
                .current_dir(folder)
                .args(arguments)
                .env("GIT_INDEX_FILE", scratch.path().join("index"));
            let done = command
                .output()
                .with_context(|| format!("cannot run git in {}", folder.display()))?;
            let complaint = String::from_utf8_lossy(&done.stderr);
            ensure!(
                done.status.success(),
                "cannot read the revision `{revision}`: {}",
                complaint.trim()
            );
            Ok(PathBuf::from(String::from_utf8(done.stdout)?.trim_end_matches('\n')))
        };
        let folder = config.parent().unwrap_or(&config);
        let root = git(folder, &["rev-parse", "--show-toplevel"])?;
        let within = git(folder, &["rev-parse", "--show-prefix"])?;
        let checkout = scratch.path().join("tree");
        git(&root, &["read-tree", "--end-of-options", revision])?;
        git(&root, &["checkout-index", "--all", &format!("--prefix={}/", checkout.display())])?;
        let config = checkout.join(within).join(config.file_name().unwrap_or_default());
        Ok(Self { config: config.exists().then_some(config), _checkout: Some(scratch) })
    }

    fn bundle(&self, with_secrets: bool) -> Result<Bundle, Faults> {
        let Some(loader) = self.config.as_deref().map(Loader::offline) else {
            return Ok(Bundle::empty());
        };
        let loaded = loader.load();
        loaded.result.map(|_| loader.bundle(&loaded.inputs, with_secrets))
    }
}
