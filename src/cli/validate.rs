//! `remora validate`: every fault in the files, or `config OK`.

use std::process::ExitCode;
use std::sync::Arc;

use super::Paths;
use super::terminal::{note, print};
use crate::backend::document_faults;
use crate::config::{Desired, Entry, Loader, Warning};
use crate::review::{EXPOSURE_MEND, count, exposures};
use crate::util::Escaped;

#[derive(clap::Args)]
pub struct Args {
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Print only the hash that a daemon reports as `config_hash` once it serves these files
    #[arg(long)]
    hash: bool,
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let loaded = Loader::offline(&paths.config).load();
    if !loaded.warnings.is_empty() {
        note!("{}\n", loaded.warnings);
    }
    let desired = match loaded.result {
        Ok(desired) => Arc::new(desired),
        Err(errors) => {
            note!("{errors}\n\nconfig invalid: {}", count(errors.len(), "error"));
            return Ok(ExitCode::FAILURE);
        }
    };
    // Notes are printed with the warnings, but do not count as such.
    let warning_count = loaded.warnings.warning_count()
        + print_document_faults(&desired)
        + print_exposures(&desired);
    if args.strict && warning_count > 0 {
        note!("config invalid: {} with --strict", count(warning_count, "warning"));
        return Ok(ExitCode::FAILURE);
    }
    if args.hash {
        desired.written.check_complete("the hash")?;
        print(&format!("{}\n", desired.hash))?;
    } else {
        print(&format!("config OK: {}\n", summary(&desired)))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns how many are warnings.
fn print_document_faults(desired: &Desired) -> usize {
    let mut total = 0;
    for server in &desired.servers {
        let mut faults = document_faults(server);
        let ignores = |entry: &Entry| entry.ignores(Warning::OpenapiDocument);
        if ignores(&desired.written.settings) || ignores(&server.entry) {
            faults.warnings.clear();
        }
        let (place, name) = (&server.place, &server.name);
        for (severity, messages) in [("warning", &faults.warnings), ("note", &faults.notes)] {
            for message in messages {
                note!("{severity}: {place}: server `{name}`: {}", Escaped(message));
            }
        }
        total += faults.warnings.len();
    }
    if total > 0 {
        note!("  note: {}", Warning::OpenapiDocument.how_to_accept());
    }
    total
}

/// Returns how many there are.
fn print_exposures(desired: &Arc<Desired>) -> usize {
    let mut exposures = exposures(desired);
    exposures.retain(|exposure| !exposure.is_accepted_in(desired));
    for exposure in &exposures {
        note!("warning: {}", Escaped(&exposure.describe()));
    }
    if !exposures.is_empty() {
        note!("  help: {EXPOSURE_MEND}");
        note!("  note: {}", Warning::ExposedCaller.how_to_accept());
    }
    exposures.len()
}

/// Always starts with `N tools`, even for one or none, because scripts look for that.
fn summary(desired: &Desired) -> String {
    let mut parts = vec![format!("{} tools", desired.tools.len())];
    for (number, noun) in [
        (desired.servers.len(), "server"),
        (desired.roles.len(), "role"),
        (desired.users.len(), "user"),
        (desired.tests.len(), "test"),
    ] {
        if number > 0 {
            parts.push(count(number, noun));
        }
    }
    parts.join(", ")
}
