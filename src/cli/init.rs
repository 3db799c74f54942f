//! `remora init`: a starter configuration, and the schemas that an editor needs for it.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, bail};

use super::Paths;
use super::terminal::print;
use crate::config::{included_schema, top_schema};
use crate::store::MovedConfig;

const STARTER: &str = include_str!("starter.yaml");
const NEXT_STEPS: &str = "
Next:
  remora add pypi:mcp-server-time     adds a server; `remora search WORD` finds others
  remora client claude-code --write   connects a client; `remora client --help` names the others

For the console, or to share one gateway among clients, run `remora serve` before you connect them.
";

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let config = &paths.config;
    let is_new = create_if_missing(config, STARTER)?;
    if !is_new {
        bail!("{} exists already; `remora schema` prints a fresh schema for it", config.display());
    }
    for (name, schema) in [("remora", top_schema()), ("included", included_schema())] {
        let path = config.with_file_name(format!("schema/{name}.schema.json"));
        create_if_missing(&path, &format!("{schema:#}\n"))?;
    }
    // All starters have the same text, so this one could be taken for one that has been deleted.
    if paths.state().is_err_and(|error| error.is::<MovedConfig>()) {
        paths.unchecked_state()?.record_origin(&std::path::absolute(config)?, STARTER)?;
    }
    print(NEXT_STEPS)?;
    Ok(ExitCode::SUCCESS)
}

/// Returns whether it created the file. One that exists is left as it is.
fn create_if_missing(path: &Path, text: &str) -> anyhow::Result<bool> {
    let cannot_write = || format!("cannot write {}", path.display());
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).with_context(cannot_write)?;
    }
    let mut file = match File::create_new(path) {
        Ok(file) => file,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        Err(error) => return Err(error).with_context(cannot_write),
    };
    file.write_all(text.as_bytes()).with_context(cannot_write)?;
    print(&format!("wrote {}\n", path.display()))?;
    Ok(true)
}
