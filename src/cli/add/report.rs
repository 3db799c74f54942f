//! Telling the user what came of the new entry, and what is left to do.

use super::inputs::Needed;
use super::trial::Trial;
use crate::cli::columns;
use crate::cli::terminal::{note, print};
use crate::cli::tools::shorten;
use crate::config::Desired;
use crate::review::count;
use crate::util::Escaped;

const MAX_STDERR_LINES: usize = 8;

pub fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

pub fn variables(needed: &[Needed]) {
    if needed.is_empty() {
        return;
    }
    note!("It takes these variables from where Remora runs:");
    let row = |needed: &Needed| {
        let state = match (is_set(&needed.variable), needed.is_optional) {
            (true, _) => "set here",
            (false, true) => "optional",
            (false, false) => "not set",
        };
        vec![format!("  {}", needed.variable), state.into(), needed.description.clone()]
    };
    note!("{}", columns::render(&Vec::from_iter(needed.iter().map(row))).trim_end());
}

pub fn outcome(name: &str, trial: &Trial) -> anyhow::Result<()> {
    let status = &trial.status;
    if !trial.has_started() {
        let why = status.last_error.as_deref().unwrap_or("it has not answered");
        note!("warning: `{name}` did not start: {}", Escaped(why));
        for line in &status.stderr[status.stderr.len().saturating_sub(MAX_STDERR_LINES)..] {
            note!("  {}", Escaped(line));
        }
        note!("Mend its entry in the file, and try it with `remora tools`.");
        return Ok(());
    }
    note!("It has {}:", count(trial.tools.len(), "tool"));
    let mut rows = Vec::new();
    for tool in &trial.tools {
        let text = |key| tool.text(key).unwrap_or_default();
        rows.push(vec![text("name").into(), shorten(&text("description"))]);
    }
    print(&columns::render(&rows))?;
    for warning in &status.warnings {
        note!("warning: {}", Escaped(warning));
    }
    Ok(())
}

/// `before` is the configuration without the new server.
pub fn next_steps(name: &str, before: &Desired) {
    if before.lock.is_some() {
        note!("Pin its tools with `remora lock {name}`.");
    }
    if before.has_users() {
        note!("A user gets its tools if a rule allows them, such as `{name}/*`.");
    }
    if before.servers.is_empty() {
        note!("Connect a client with `remora client claude-code --write`, or another's name.");
    }
}
