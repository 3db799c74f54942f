//! `remora schema`: the JSON Schema that editors use.

use std::process::ExitCode;

use super::Paths;
use super::terminal::print_json;
use crate::config::{Loader, included_schema, top_schema};
use crate::review::add_names;

#[derive(clap::Args)]
pub struct Args {
    /// Add this configuration's own servers, roles, users and tools, for an editor to complete
    #[arg(long)]
    names: bool,
    /// Print the schema of an included file instead of the top file's
    #[arg(long)]
    included: bool,
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let mut schema = if args.included { included_schema() } else { top_schema() };
    if args.names {
        let desired = Loader::offline(&paths.config).load().result?;
        add_names(&mut schema, &desired);
    }
    print_json(&format!("{schema:#}"))?;
    Ok(ExitCode::SUCCESS)
}
