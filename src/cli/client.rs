//! `remora client`: the set-up that connects a well-known client to this gateway.

use std::process::ExitCode;

use anyhow::bail;

use super::Paths;
use crate::admin::{Client, Way};
use crate::config::{Desired, Loader, Transport, closest};
use crate::http::base_url;

#[derive(clap::Args)]
pub struct Args {
    name: Client,
    /// Connect to this one server, or to `_search`, instead of everything
    #[arg(long)]
    server: Option<String>,
    /// The gateway's address. With this the configuration is not read
    #[arg(long, value_parser = super::daemon::web_url)]
    url: Option<url::Url>,
    /// Print the set-up with its file name and notes, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let server = args.server.as_deref();
    let way = match args.url {
        Some(url) => {
            let base = url.as_str().trim_end_matches('/').trim_end_matches("/mcp");
            let below = server.map(|server| format!("/{server}")).unwrap_or_default();
            Way::Http { url: format!("{base}/mcp{below}"), needs_key: true }
        }
        None => way_from_files(paths, server)?,
    };
    let setup = args.name.setup(server, &way);
    if args.json {
        return super::print(&(serde_json::to_string_pretty(&setup)? + "\n"));
    }
    eprintln!("Add this to {}:", setup.file);
    super::print(&(setup.text + "\n"))?;
    setup.command.iter().for_each(|command| eprintln!("Or run: {command}"));
    setup.notes.iter().for_each(|note| eprintln!("{note}"));
    Ok(ExitCode::SUCCESS)
}

fn way_from_files(paths: &Paths, server: Option<&str>) -> anyhow::Result<Way> {
    let desired = Loader::offline(&paths.config).with_managed(&paths.state()?).load().result?;
    server.map_or(Ok(()), |server| check_server(&desired, server))?;
    let settings = &desired.settings;
    if settings.transport == Transport::Stdio {
        if server.is_none() {
            return own_copy(paths);
        }
        eprintln!("One server alone is served over HTTP: run `remora serve --transport http`.");
    }
    let has_people = !desired.users.is_empty() || settings.oidc.is_some();
    let is_local = settings.listen.ip().is_loopback() && settings.public_url.is_none();
    let needs_key = has_people || !is_local && settings.anonymous.is_none();
    Ok(Way::http(settings, &base_url(settings, settings.listen), server, needs_key))
}

/// With absolute paths, because a client has its own working folder and often a short `PATH`.
fn own_copy(paths: &Paths) -> anyhow::Result<Way> {
    let mut arguments = vec!["serve".into()];
    for (flag, path) in
        [("--config", Some(&paths.config)), ("--state-dir", paths.state_dir.as_ref())]
    {
        if let Some(path) = path {
            arguments.extend([flag.into(), std::path::absolute(path)?.display().to_string()]);
        }
    }
    Ok(Way::Stdio { program: std::env::current_exe()?.display().to_string(), arguments })
}

fn check_server(desired: &Desired, server: &str) -> anyhow::Result<()> {
    let servers = desired.servers.iter().map(|it| it.name.as_str());
    let known = servers.chain(desired.tools.iter().map(|it| it.server.as_str())).chain(["_search"]);
    if known.clone().any(|name| name == server) {
        return Ok(());
    }
    let hint = closest(server, known).map(|name| format!("; did you mean `{name}`?"));
    bail!("there is no server `{server}`{}", hint.unwrap_or_default())
}
