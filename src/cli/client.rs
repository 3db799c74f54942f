//! `remora client`: the set-up that connects a well-known client to this gateway.

use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;
use url::Url;

use super::Paths;
use super::daemon::parse_http_url;
use super::terminal::print;
use crate::admin::{ClientTransport, McpClient};
use crate::config::{Desired, Loader, Transport, closest};
use crate::http::base_url;
use crate::table::SEARCH_ENDPOINT;

#[derive(clap::Args)]
pub struct Args {
    name: McpClient,
    /// Connect to this one server, or to `_search`, instead of everything
    #[arg(long)]
    server: Option<String>,
    /// The gateway's address. With this the configuration is not read
    #[arg(long, value_parser = parse_http_url)]
    url: Option<Url>,
    /// Print the set-up with its file name and notes, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let server = args.server.as_deref();
    let transport = match &args.url {
        Some(url) => transport_from_url(url, server),
        None => transport_from_files(paths, server)?,
    };
    let setup = args.name.setup(server, &transport);
    if args.json {
        print(&format!("{}\n", serde_json::to_string_pretty(&setup)?))?;
        return Ok(ExitCode::SUCCESS);
    }
    // Only the set-up itself goes to stdout, so that it can be redirected to a file.
    eprintln!("Add this to {}:", setup.file);
    print(&format!("{}\n", setup.text))?;
    if let Some(command) = &setup.command {
        eprintln!("Or run: {command}");
    }
    for note in &setup.notes {
        eprintln!("{note}");
    }
    Ok(ExitCode::SUCCESS)
}

/// Without the files, the gateway is taken to have the default path and to want a key.
fn transport_from_url(url: &Url, server: Option<&str>) -> ClientTransport {
    let base = url.as_str().trim_end_matches('/').trim_end_matches("/mcp");
    let url = match server {
        Some(server) => format!("{base}/mcp/{server}"),
        None => format!("{base}/mcp"),
    };
    ClientTransport::Http { url, needs_key: true }
}

fn transport_from_files(paths: &Paths, server: Option<&str>) -> anyhow::Result<ClientTransport> {
    let desired = Loader::offline(&paths.config).with_managed(&paths.state()?).load().result?;
    if let Some(server) = server {
        check_server_exists(&desired, server)?;
    }
    let settings = &desired.settings;
    if settings.transport == Transport::Stdio {
        if server.is_none() {
            return stdio_transport(paths);
        }
        eprintln!("One server alone is served over HTTP: run `remora serve --transport http`.");
    }
    let has_users = !desired.users.is_empty() || settings.oidc.is_some();
    let is_local = settings.listen.ip().is_loopback() && settings.public_url.is_none();
    let needs_key = has_users || (!is_local && settings.anonymous.is_none());
    Ok(ClientTransport::http(settings, &base_url(settings, settings.listen), server, needs_key))
}

/// The command with which a client starts a stdio instance of its own.
///
/// Its paths are absolute, because a client has its own working folder and often a short `PATH`.
fn stdio_transport(paths: &Paths) -> anyhow::Result<ClientTransport> {
    let mut arguments = vec!["serve".into(), "--config".into(), absolute(&paths.config)?];
    if let Some(state_dir) = &paths.state_dir {
        arguments.extend(["--state-dir".into(), absolute(state_dir)?]);
    }
    let program = std::env::current_exe()?.display().to_string();
    Ok(ClientTransport::Stdio { program, arguments })
}

fn absolute(path: &Path) -> std::io::Result<String> {
    Ok(std::path::absolute(path)?.display().to_string())
}

/// Servers, groups of declared tools and `_search` each have an endpoint.
fn check_server_exists(desired: &Desired, name: &str) -> anyhow::Result<()> {
    let servers = desired.servers.iter().map(|server| server.name.as_str());
    let tool_groups = desired.tools.iter().map(|tool| tool.server.as_str());
    let known: Vec<&str> = servers.chain(tool_groups).chain([SEARCH_ENDPOINT]).collect();
    if known.contains(&name) {
        return Ok(());
    }
    match closest(name, known) {
        Some(meant) => bail!("there is no server `{name}`; did you mean `{meant}`?"),
        None => bail!("there is no server `{name}`"),
    }
}
