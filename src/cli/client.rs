//! `remora client`: the set-up that connects a well-known client to this gateway.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use percent_encoding::utf8_percent_encode;
use url::Url;

use super::daemon::parse_http_url;
use super::edit::edit_file;
use super::terminal::{note, print, print_json};
use super::{Paths, block_on};
use crate::clients::{ClientAuth, ClientTransport, McpClient, Merged};
use crate::config::{Desired, Loader, NETWORK_VARIABLES, Transport, closest};
use crate::http::base_url;
use crate::secret::proxy_variables;
use crate::table::SEARCH_ENDPOINT;
use crate::util::COMPONENT;

/// The starts of the variables that steer Remora itself.
const OWN_VARIABLES: [&str; 4] = ["DOCKER_", "OTEL_", "REMORA_AGE_", "XDG_STATE_HOME"];

#[derive(clap::Args)]
pub struct Args {
    name: McpClient,
    /// Connect to this one server, or to `_search`, instead of everything
    #[arg(long, value_parser = parse_server)]
    server: Option<String>,
    /// The gateway's address. With this the configuration is not read
    #[arg(long, value_parser = parse_http_url)]
    url: Option<Url>,
    /// With --url: the client signs in, and sends no key
    #[arg(long, requires = "url")]
    sign_in: bool,
    /// Put the set-up into the client's own file, and keep the rest of that
    #[arg(long, conflicts_with = "json")]
    write: bool,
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
        Some(url) => transport_from_url(url, server, args.sign_in || args.name.is_hosted()),
        None => transport_from_files(paths, &args)?,
    };
    let setup = args.name.setup(server, &transport);
    if args.json {
        print_json(&serde_json::to_string_pretty(&setup)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    if args.write {
        let (title, place) = (setup.title, setup.file);
        ensure!(!args.name.is_hosted(), "{title} has no file; add {} to {place}", setup.text);
        write(args.name, server, &transport, paths)?;
    } else {
        // Only the set-up itself goes to stdout.
        note!("Add this to {}:", setup.file);
        print(&format!("{}\n", setup.text))?;
        if let Some(command) = &setup.command {
            note!("Or run: {command}");
        }
    }
    for note in &setup.notes {
        note!("{note}");
    }
    let is_local_daemon = args.url.is_none() && matches!(transport, ClientTransport::Http { .. });
    if args.write && is_local_daemon && !is_running(paths) {
        note!("The gateway is not running here yet: start it with `remora`, and then the client.");
    }
    Ok(ExitCode::SUCCESS)
}

fn is_running(paths: &Paths) -> bool {
    block_on(async { Ok(paths.state()?.connect().await?) }).is_ok()
}

fn write(
    client: McpClient,
    server: Option<&str>,
    transport: &ClientTransport,
    paths: &Paths,
) -> anyhow::Result<()> {
    let path = client.path().context("there is no home folder to find the client's file in")?;
    let has_changed = edit_file(&path, |earlier| {
        let Merged { text, replaces_values, dropped } =
            client.merge(earlier, server, transport).with_context(|| {
                format!(
                    "{} is left as it is (without --write, the entry is printed)",
                    path.display()
                )
            })?;
        if replaces_values {
            // Not beside the file, where a copy of its secrets might be committed.
            let state = paths.unchecked_state()?;
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let copy = format!("replaced/{}-{name}", jiff::Timestamp::now().as_millisecond());
            state.write(&copy, earlier.as_bytes()).context("cannot keep a copy of the file")?;
            note!(
                "Its earlier entry is replaced. The file as it was is in {}.",
                state.path(&copy).display()
            );
        }
        if !dropped.is_empty() {
            note!(
                "The host has changed, so what was for the old one is dropped: {}.",
                dropped.join(", ")
            );
        }
        Ok(text)
    })?;
    let path = path.display();
    print(&if has_changed {
        format!("wrote {path}\n")
    } else {
        format!("{path} is up to date\n")
    })?;
    Ok(())
}

/// Without the files, the gateway is taken to have the default path.
fn transport_from_url(url: &Url, server: Option<&str>, signs_in: bool) -> ClientTransport {
    let base = url.path().trim_end_matches('/').trim_end_matches("/mcp");
    let path = match server {
        Some(server) => format!("{base}/mcp/{}", utf8_percent_encode(server, COMPONENT)),
        None => format!("{base}/mcp"),
    };
    let mut url = url.clone();
    url.set_path(&path);
    let auth = if signs_in { ClientAuth::SignIn } else { ClientAuth::Key };
    ClientTransport::Http { url: url.into(), auth }
}

fn transport_from_files(paths: &Paths, args: &Args) -> anyhow::Result<ClientTransport> {
    let (client, server) = (args.name, args.server.as_deref());
    let desired = Loader::offline(&paths.config).with_managed(&paths.state()?).load().result?;
    if let Some(server) = server {
        check_server_exists(&desired, server)?;
    }
    let settings = &desired.settings;
    if settings.transport == Transport::Stdio {
        ensure!(
            !client.is_hosted(),
            "{} connects by URL: set `transport: http`, or give --url",
            client.title()
        );
        if server.is_none() {
            return stdio_transport(paths, &desired);
        }
        note!("One server alone is served over HTTP: run `remora serve --transport http`.");
    }
    let may_start_its_own = args.write && server.is_none() && !client.is_hosted();
    if may_start_its_own && !is_shared(&desired) && !is_running(paths) {
        note!(
            "No gateway is running, so {} will start Remora itself. Run this again while \
             `remora serve` runs to connect to that instead.",
            client.title()
        );
        return stdio_transport(paths, &desired);
    }
    let has_users = !desired.users.is_empty() || settings.oidc.is_some();
    let is_local = settings.listen.ip().is_loopback() && settings.public_url.is_none();
    let needs_key = has_users || (!is_local && settings.anonymous.is_none());
    Ok(ClientTransport::http(settings, &base_url(settings, settings.listen), server, needs_key))
}

/// Whether the file is for a gateway that others reach, whose rules a client's own copy would skip.
fn is_shared(desired: &Desired) -> bool {
    let settings = &desired.settings;
    desired.has_users()
        || settings.oauth_server.is_some()
        || settings.tls.is_some()
        || settings.public_url.is_some()
}

/// The command with which a client starts a stdio instance of its own.
///
/// Its paths are absolute, because a client has its own working folder and often a short `PATH`.
fn stdio_transport(paths: &Paths, desired: &Desired) -> anyhow::Result<ClientTransport> {
    // The file may come to say `http`, and this client must not then start a daemon.
    let mut arguments = ["serve", "--transport", "stdio", "--config"].map(String::from).to_vec();
    arguments.push(absolute(&paths.config)?);
    if let Some(state_dir) = &paths.state_dir {
        arguments.extend(["--state-dir".into(), absolute(state_dir)?]);
    }
    let program = absolute(&std::env::current_exe()?)?;
    Ok(ClientTransport::Stdio { program, arguments, variables: needed_variables(desired) })
}

/// Those that the files refer to, and those of Remora's own that are set here.
fn needed_variables(desired: &Desired) -> Vec<String> {
    let is_own = |name: &String| {
        OWN_VARIABLES.iter().any(|start| name.starts_with(start))
            || NETWORK_VARIABLES.contains(&name.as_str())
    };
    let set = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let mut own: BTreeSet<String> = set.filter(is_own).collect();
    own.extend(proxy_variables().map(|(name, _)| name.to_owned()));
    desired.variables.iter().chain(own.difference(&desired.variables)).cloned().collect()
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
