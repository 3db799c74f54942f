//! `remora restart`: has the running daemon start one server anew, and waits for the outcome.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::daemon::{DaemonAddress, DaemonClient};
use super::terminal::{note, print};
use super::{Paths, block_on};
use crate::reconcile::IMAGE_TIMEOUT;
use crate::util::{COMPONENT, Escaped};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// The server, as `remora status` names it
    server: String,
    #[command(flatten)]
    daemon: DaemonAddress,
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let name = &args.server;
    let daemon = DaemonClient::new(&args.daemon, paths);
    let server = block_on(async {
        let path = format!("/api/servers/{}/restart", utf8_percent_encode(name, COMPONENT));
        daemon.post(&path, &json!({})).await?;
        let settled = timeout(IMAGE_TIMEOUT, wait_until_settled(&daemon, name)).await;
        settled.context("it is still starting; `remora status` says what it waits for")?
    })?;
    let state = server["state"].as_str().unwrap_or_default();
    if matches!(state, "ready" | "idle") && server["replacing"] != true {
        print(&format!("Restarted {name}: it is {state}.\n"))?;
        return Ok(ExitCode::SUCCESS);
    }
    bail!("{name} did not come back: {}", Escaped(server["last_error"].as_str().unwrap_or(state)))
}

/// The server's status, once it has started or failed to.
async fn wait_until_settled(daemon: &DaemonClient<'_>, name: &str) -> anyhow::Result<Value> {
    let mut last_progress = Value::Null;
    loop {
        let status = daemon.get("/api/status").await?;
        let mut servers = status["servers"].as_array().into_iter().flatten();
        let server =
            servers.find(|server| server["name"] == name).context("it has been removed")?;
        let is_replacing = server["replacing"] == true && server["replacement_failed"] != true;
        if server["state"] != "starting" && !is_replacing {
            return Ok(server.clone());
        }
        if let Some(progress) = server["progress"].as_str().filter(|&now| last_progress != now) {
            note!("{name}: {}", Escaped(progress));
            last_progress = progress.into();
        }
        sleep(POLL_INTERVAL).await;
    }
}
