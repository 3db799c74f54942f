//! `remora search`: servers in the MCP registry.

use std::process::ExitCode;

use super::terminal::{note, print};
use super::{Paths, block_on, columns};
use crate::registry::{Fetcher, Listing, MAX_RESULTS, McpRegistry};

const MAX_CELL_CHARS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// The registry searches names. Further words may be in the description
    #[arg(required = true)]
    words: Vec<String>,
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let words: Vec<&str> = args.words.iter().flat_map(|it| it.split_whitespace()).collect();
    let found = block_on(async {
        McpRegistry::new(&Fetcher::new(&paths.unchecked_state()?))?.search(&words).await
    })?;
    if found.listings.is_empty() {
        note!("No server matches. The registry searches names, so try one short word.");
        return Ok(ExitCode::SUCCESS);
    }
    let rows: Vec<_> = found.listings.iter().take(MAX_RESULTS).map(row).collect();
    print(&columns::render(&rows))?;
    if found.is_partial {
        note!("There are more; another word narrows them down.");
    }
    note!("Anybody can publish there, so look at whose it is. Add one with `remora add NAME`.");
    Ok(ExitCode::SUCCESS)
}

fn row(listing: &Listing) -> Vec<String> {
    let server = &listing.server;
    let mut kinds: Vec<&str> = server.packages.iter().map(|it| it.registry_type.as_str()).collect();
    if !server.remotes.is_empty() {
        kinds.push("remote");
    }
    kinds.dedup();
    let mark = if listing.is_deprecated() { "(deprecated) " } else { "" };
    let cells = [&server.version, &kinds.join(","), &format!("{mark}{}", server.description)];
    // The name is what `add` takes, and has at most 200 characters.
    let mut row = vec![server.name.chars().take(2 * MAX_CELL_CHARS).collect()];
    row.extend(cells.map(|cell| cell.chars().take(MAX_CELL_CHARS).collect()));
    row
}
