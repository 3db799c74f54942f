//! `remora client`: the set-up that connects a well-known client to this gateway.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, bail};
use percent_encoding::utf8_percent_encode;
use url::Url;

use super::Paths;
use super::daemon::parse_http_url;
use super::terminal::{note, print, print_json};
use crate::clients::{ClientAuth, ClientTransport, McpClient};
use crate::config::{Desired, Loader, Transport, closest};
use crate::http::base_url;
use crate::table::SEARCH_ENDPOINT;
use crate::util::COMPONENT;

#[derive(clap::Args)]
pub struct Args {
    name: McpClient,
    /// Connect to this one server, or to `_search`, instead of everything
    #[arg(long, value_parser = parse_server)]
    server: Option<String>,
    /// The gateway's address. With this the configuration is not read
    #[arg(long, value_parser = parse_http_url)]
    url: Option<Url>,
    /// Print the set-up with its file name and notes, as JSON
    #[arg(long)]
    json: bool,
}

/// No quoting keeps a command from taking `-x` for an option, or a URL from taking `..` for a step.
fn parse_server(name: &str) -> Result<String, &'static str> {
    if name.is_empty() || name.starts_with(['-', '.']) {
        return Err("a server's name starts with a letter or a digit");
    }
    Ok(name.into())
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let server = args.server.as_deref();
    let transport = match &args.url {
        Some(url) => transport_from_url(url, server),
        None => transport_from_files(paths, server)?,
    };
    let setup = args.name.setup(server, &transport);
    if args.json {
        print_json(&serde_json::to_string_pretty(&setup)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    // Only the set-up itself goes to stdout, so that it can be redirected to a file.
    note!("Add this to {}:", setup.file);
    print(&format!("{}\n", setup.text))?;
    if let Some(command) = &setup.command {
        note!("Or run: {command}");
    }
    for note in &setup.notes {
        note!("{note}");
    }
    Ok(ExitCode::SUCCESS)
}

/// Without the files, the gateway is taken to have the default path and to want a key.
fn transport_from_url(url: &Url, server: Option<&str>) -> ClientTransport {
    let base = url.path().trim_end_matches('/').trim_end_matches("/mcp");
    let path = match server {
        Some(server) => format!("{base}/mcp/{}", utf8_percent_encode(server, COMPONENT)),
        None => format!("{base}/mcp"),
    };
    let mut url = url.clone();
    url.set_path(&path);
    ClientTransport::Http { url: url.into(), auth: ClientAuth::Key }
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
        note!("One server alone is served over HTTP: run `remora serve --transport http`.");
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
    let program = absolute(&std::env::current_exe()?)?;
    Ok(ClientTransport::Stdio { program, arguments })
}

fn absolute(path: &Path) -> anyhow::Result<String> {
    let path = std::path::absolute(path)?;
    let text = path
        .to_str()
        .with_context(|| format!("a client's file cannot hold {path:?}, which is not UTF-8"))?;
    Ok(text.into())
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
