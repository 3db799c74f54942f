//! `remora logs`: the daemon's request log, merged by time with a server's stderr.

mod reader;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use percent_encoding::utf8_percent_encode;
use serde_json::Value;
use tokio::time::sleep;

use super::daemon::{DaemonAddress, DaemonClient};
use super::terminal::note;
use super::{Paths, block_on};
use crate::util::{COMPONENT, Escaped, escape_json, given_and_sent};
use reader::LogReader;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How many new entries one poll fetches from each log. No terminal keeps up with more.
const MAX_ENTRIES_PER_POLL: usize = 20_000;

#[derive(clap::Args)]
pub struct Args {
    /// Show one server's requests, and its stderr
    server: Option<String>,
    /// Go on showing what is new
    #[arg(short, long)]
    follow: bool,
    /// How many of the last entries to start with
    #[arg(short = 'n', long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    limit: u32,
    /// Nothing older than this duration (15m) or time (2026-01-31T12:00:00Z)
    #[arg(long)]
    since: Option<String>,
    /// Only the server's stderr
    #[arg(long, requires = "server", conflicts_with = "Filters")]
    stderr: bool,
    #[command(flatten)]
    filters: Filters,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: DaemonAddress,
}

#[derive(clap::Args)]
struct Filters {
    /// Only this user's requests
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only requests with the key of this name
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// Only requests with this method, such as tools/call
    #[arg(long)]
    method: Option<String>,
    /// Only requests for this tool, prompt or resource
    #[arg(long)]
    name: Option<String>,
    /// Only requests that ended so: ok, error, denied, rate_limited, unauthorized or cancelled, with commas between
    #[arg(long)]
    status: Option<String>,
    /// Only the requests of this trace
    #[arg(long, value_name = "HEX")]
    trace_id: Option<String>,
}

impl Filters {
    /// Each filter with the name of its query parameter.
    fn parameters(&self) -> Vec<(&'static str, Option<&str>)> {
        vec![
            ("user", self.user.as_deref()),
            ("key", self.key.as_deref()),
            ("method", self.method.as_deref()),
            ("name", self.name.as_deref()),
            ("status", self.status.as_deref()),
            ("trace_id", self.trace_id.as_deref()),
        ]
    }

    fn is_empty(&self) -> bool {
        self.parameters().iter().all(|(_, value)| value.is_none())
    }
}

pub fn run(args: Args, paths: &Paths) -> Result<ExitCode> {
    match block_on(show(&args, &DaemonClient::new(&args.daemon, paths))) {
        Ok(()) => Ok(ExitCode::SUCCESS),
        // As in `remora logs --follow | head`.
        Err(error) if is_broken_pipe(&error) => Ok(ExitCode::SUCCESS),
        Err(error) => Err(error),
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

async fn show(args: &Args, daemon: &DaemonClient<'_>) -> Result<()> {
    let limit = args.limit as usize;
    let mut entries = Vec::new();
    let mut readers = Vec::new();
    for (index, mut reader) in requested_logs(args).into_iter().enumerate() {
        match reader.read_new(daemon, limit).await {
            Ok(new) => {
                entries.extend(new);
                readers.push(reader);
            }
            Err(error) if index == 0 => return Err(error),
            // Stderr beside the requests is optional: a group of declared tools has none, and not
            // every user may read it.
            Err(_) => {}
        }
    }
    if entries.is_empty() && args.server.is_some() && !args.follow {
        note!("no entry matches; `remora status` shows each server's name and last error");
    }
    sort_by_time(&mut entries);
    print_entries(&entries[entries.len().saturating_sub(limit)..], args)?;
    if args.follow {
        follow(readers, args, daemon).await?;
    }
    Ok(())
}

/// The request log, the server's stderr, or both in that order.
fn requested_logs(args: &Args) -> Vec<LogReader> {
    let since = ("since", args.since.as_deref());
    let mut readers = Vec::new();
    if !args.stderr {
        let mut parameters = args.filters.parameters();
        parameters.extend([("server", args.server.as_deref()), since]);
        readers.push(LogReader::new("/api/logs", &parameters));
    }
    // The filters are about requests, so no line of stderr would match one.
    if let Some(server) = &args.server
        && args.filters.is_empty()
    {
        let path = format!("/api/servers/{}/stderr", utf8_percent_encode(server, COMPONENT));
        readers.push(LogReader::new(&path, &[since]));
    }
    readers
}

/// Prints new entries until stdout fails. It keeps polling through a restart of the daemon.
async fn follow(
    mut readers: Vec<LogReader>,
    args: &Args,
    daemon: &DaemonClient<'_>,
) -> io::Result<()> {
    let mut was_unreachable = false;
    loop {
        sleep(POLL_INTERVAL).await;
        let mut entries = Vec::new();
        let mut failure = None;
        for reader in &mut readers {
            match reader.read_new(daemon, MAX_ENTRIES_PER_POLL).await {
                Ok(new) => entries.extend(new),
                Err(error) => failure = Some(error),
            }
        }
        if !was_unreachable && let Some(error) = &failure {
            note!("waiting for the daemon: {error:#}");
        }
        was_unreachable = failure.is_some();
        if entries.len() >= MAX_ENTRIES_PER_POLL {
            note!("entries come too fast, so some are skipped");
        }
        sort_by_time(&mut entries);
        print_entries(&entries, args)?;
    }
}

/// Times are RFC 3339 in UTC, so they sort as text.
fn sort_by_time(entries: &mut [Value]) {
    entries.sort_by(|left, right| left["time"].as_str().cmp(&right["time"].as_str()));
}

/// Unlike `terminal::print` this fails on a closed pipe, which is what ends `--follow`.
fn print_entries(entries: &[Value], args: &Args) -> io::Result<()> {
    let mut output = String::new();
    for entry in entries {
        if args.json {
            output += &escape_json(&format!("{entry}\n"));
        } else {
            output += &format!("{}\n", Escaped(&render(entry)));
        }
    }
    io::stdout().write_all(output.as_bytes())
}

/// One line for a request, or for a line of stderr.
fn render(entry: &Value) -> String {
    let text = |field: &str| entry[field].as_str().unwrap_or("-");
    if let Some(line) = entry["line"].as_str() {
        return format!("{} {:<12} {line}", text("time"), "stderr");
    }
    let [time, status, user, server, method, name] =
        ["time", "status", "user", "server", "method", "name"].map(text);
    let duration = entry["duration_ms"].as_f64().unwrap_or_default();
    let mut line = format!("{time} {status:<12} {user} {server} {method} {name} {duration:.1}ms");
    if let Some((given, sent)) = entry["result_bytes"].as_u64().zip(entry["sent_bytes"].as_u64()) {
        line += &format!(" {}", given_and_sent(given, sent));
    }
    if let Some(arguments) = entry.get("arguments") {
        line += &format!(" {arguments}");
    }
    if let Some(names) = entry["decided_by"].as_str() {
        line += &format!(" (decided by {names})");
    }
    if let Some(error) = entry["error"].as_str() {
        line += &format!(": {error}");
    }
    line
}
