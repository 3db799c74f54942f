//! `remora status`: how the running daemon and its servers are doing.
//!
//! The status is read as untyped JSON, because the daemon may be of another version.

use std::process::ExitCode;

use serde_json::Value;

use super::daemon::{DaemonAddress, DaemonClient};
use super::terminal::{print, print_json};
use super::{Paths, block_on, columns};
use crate::config::{Difference, LOCK_FILE};
use crate::review::{count, differences_as_text};
use crate::util::Escaped;

/// The fields of a server's status that the table shows.
const COLUMNS: [&str; 5] = ["name", "state", "revision", "tools", "restarts"];
const HEADINGS: [&str; 5] = ["SERVER", "STATE", "REVISION", "TOOLS", "RESTARTS"];
/// How many of a failed server's last lines of stderr are shown.
const STDERR_LINES: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    daemon: DaemonAddress,
    /// Print everything as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let status = block_on(DaemonClient::new(&args.daemon, paths).get("/api/status"))?;
    if args.json {
        print_json(&format!("{status:#}"))?;
    } else {
        print(&render(&status))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A heading, a table of the servers, and notes on whatever needs attention.
fn render(status: &Value) -> String {
    let hash = as_text(&status["config_hash"]);
    let mut output = format!("generation {}, configuration {hash:.12}\n", status["generation"]);

    let (servers, groups) = (as_list(&status["servers"]), as_list(&status["tool_groups"]));
    if !servers.is_empty() || !groups.is_empty() {
        output += "\n";
        output += &server_table(servers.iter().chain(groups));
    }

    let mut notes = gateway_notes(status);
    notes.extend(shared_state_notes(&status["shared_state"]));
    notes.extend(embeddings_note(&status["embeddings"]));
    notes.extend(servers.iter().flat_map(server_notes));
    for group in groups {
        let name = as_text(&group["name"]);
        notes.extend(group["last_error"].as_str().map(|error| format!("{name}: {error}")));
    }
    notes.extend(servers.iter().chain(groups).filter_map(hiding_note));
    if !notes.is_empty() {
        output += "\n";
    }
    for note in &notes {
        output += &format!("{}\n", Escaped(note));
    }
    output
}

fn server_table<'a>(servers: impl Iterator<Item = &'a Value>) -> String {
    let mut rows = vec![HEADINGS.map(String::from).to_vec()];
    for server in servers {
        rows.push(COLUMNS.map(|field| as_text(&server[field])).to_vec());
    }
    columns::render(&rows)
}

fn gateway_notes(status: &Value) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(faults) = status["config_error"].as_str() {
        notes.push("error: the files have faults, so the last good ones are still served".into());
        notes.extend(faults.lines().map(|fault| format!("  {fault}")));
    }
    if status["restart_needed"] == true {
        notes.push(
            "warning: a restart is needed for the new transport, listen address or shared state"
                .into(),
        );
    }
    for warning in as_list(&status["warnings"]) {
        notes.push(format!("warning: {}", as_text(warning)));
    }
    if let Some(error) = status["log"]["error"].as_str() {
        notes.push(format!("warning: the request log: {error}"));
    }
    let cause = as_text(&status["log"]["drop_cause"]);
    if let Some(dropped @ 1..) = status["log"]["dropped"].as_u64() {
        notes
            .push(format!("warning: {dropped} requests are missing from the request log: {cause}"));
    }
    if let Some(dropped @ 1..) = status["log"]["dropped_arguments"].as_u64() {
        notes.push(format!("warning: {dropped} requests were logged without arguments: {cause}"));
    }
    notes
}

fn shared_state_notes(shared: &Value) -> Vec<String> {
    let Some(address) = shared["address"].as_str() else { return Vec::new() };
    let mut notes = vec![match shared["error"].as_str() {
        Some(error) => format!("warning: the shared state at {address} is down: {error}"),
        None => format!("the shared state at {address} is up"),
    }];
    if let Some(time) = shared["lost_at"].as_str() {
        notes.push(format!("the shared state lost data, which was found at {time}"));
    }
    notes
}

fn embeddings_note(embeddings: &Value) -> Option<String> {
    let state = embeddings["state"].as_str()?;
    let (embedded, texts) = (&embeddings["embedded"], &embeddings["texts"]);
    let note = format!("search.embeddings: {state}, with {embedded} of {texts} texts embedded");
    Some(match embeddings["error"].as_str() {
        Some(error) => format!("warning: {note}: {error}"),
        None => note,
    })
}

fn server_notes(server: &Value) -> Vec<String> {
    let name = as_text(&server["name"]);
    let mut notes = Vec::new();
    if let Some(progress) = server["progress"].as_str() {
        notes.push(format!("{name}: {progress}"));
    }
    if let Some(error) = server["last_error"].as_str() {
        // While a server is being replaced, the error may be its replacement's, and current.
        let has_recovered = server["state"] == "ready" && server["replacing"] != true;
        let when = if has_recovered { "earlier, " } else { "" };
        notes.push(format!("{name}: {when}{error}"));
    }
    if server["state"] == "failed" {
        let stderr = as_list(&server["stderr"]);
        for line in &stderr[stderr.len().saturating_sub(STDERR_LINES)..] {
            notes.push(format!("  | {}", as_text(line)));
        }
    }
    for warning in as_list(&server["warnings"]) {
        notes.push(format!("{name}: {}", as_text(warning)));
    }
    let drift: Vec<Difference> =
        serde_json::from_value(server["drift"].clone()).unwrap_or_default();
    if !drift.is_empty() {
        notes.push(format!("{name}: it differs from {LOCK_FILE}:"));
        // Colour codes would be escaped with the rest of the note.
        let use_color = false;
        notes.extend(differences_as_text(&drift, use_color).lines().map(String::from));
    }
    notes
}

/// A large number shows that a password is also an ordinary word.
fn hiding_note(server: &Value) -> Option<String> {
    let times = server["hidden_credentials"].as_u64().filter(|&times| times > 0)?;
    let name = as_text(&server["name"]);
    Some(format!(
        "{name}: a credential was hidden {} in what it sent",
        count(times as usize, "time")
    ))
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "-".into(),
        other => other.to_string(),
    }
}

/// Empty for anything but an array.
fn as_list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
