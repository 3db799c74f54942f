//! `remora serve`

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail};
use clap::ValueEnum;
use http::Request;
use hyper::body::Incoming;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::Paths;
use super::routes::Routes;
use super::running::Running;
use crate::admin::Admin;
use crate::config::{self, Scalar, Settings};
use crate::front::{self, Front};
use crate::http::{bind, serve_socket, serve_tcp};
use crate::identity::Identity;
use crate::reconcile::Mode;
use crate::store::StateFolder;
use crate::table::Table;

#[derive(clap::Args, Default, PartialEq)]
pub struct Args {
    /// How clients connect, whatever the file says
    #[arg(long)]
    transport: Option<Transport>,
    /// The address to listen on, whatever the file says; implies --transport http
    #[arg(long, value_name = "ADDRESS:PORT", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Over stdio, allow only what this user may use
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Transport {
    Stdio,
    /// Streamable HTTP and legacy SSE
    Http,
    /// The same as http
    Sse,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    Scalar::parse(text).ok_or_else(|| format!("it should be {}", SocketAddr::expected()))
}

impl Args {
    fn mode(&self, settings: &Settings) -> Mode {
        let is_stdio = match self.transport {
            Some(transport) => transport == Transport::Stdio,
            None => self.listen.is_none() && settings.transport == config::Transport::Stdio,
        };
        if is_stdio { Mode::Stdio } else { Mode::Daemon }
    }
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    super::block_on(async {
        let (state, mut daemon) = (paths.state()?, None);
        // From here on SIGHUP no longer ends the process.
        let mut hangups = signal(SignalKind::hangup())?;
        // Nor does a limit on the size of files, which is then a full disk like any other.
        let _ = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
        let running = Running::start(paths, |settings| {
            let mode = args.mode(settings);
            if mode == Mode::Daemon {
                daemon = Some(prepare_daemon(&args, settings, &state)?);
            }
            Ok(mode)
        })?;
        let control = running.control.clone();
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                control.reload().await;
            }
        });
        let (listener, claim) = daemon.unzip();
        let served = match listener {
            Some(listener) => {
                serve_http(&running, listener, matches!(claim, Some(Some(_))), state).await
            }
            None => serve_stdio(&running, args.user).await,
        };
        running.stop().await;
        served.map(|()| ExitCode::SUCCESS)
    })
}

/// Fails before any server is started.
fn prepare_daemon(
    args: &Args,
    settings: &Settings,
    state: &StateFolder,
) -> anyhow::Result<(TcpListener, Option<std::fs::File>)> {
    if args.user.is_some() {
        bail!("--user is for stdio; over HTTP each caller's key says who they are");
    }
    let address = args.listen.unwrap_or(settings.listen);
    let listener = bind(address)
        .with_context(|| format!("cannot listen on {address} (choose another with --listen)"))?;
    let folder = state.path("");
    match state.claim() {
        Ok(None) => bail!(
            "another daemon uses the state folder {}; give this one its own --state-dir",
            folder.display()
        ),
        Ok(claim) => Ok((listener, claim)),
        Err(error) => {
            eprintln!("warning: cannot write to the state folder {}: {error}", folder.display());
            Ok((listener, None))
        }
    }
}

async fn serve_stdio(running: &Running, user: Option<String>) -> anyhow::Result<()> {
    let identity = Identity::new(true, &running.control.context.outbound);
    let front = Front::new(running.gateway.clone(), Arc::new(identity));
    front::serve_stdio(front, running.caller(user)?.credential).await;
    Ok(())
}

async fn serve_http(
    running: &Running,
    listener: TcpListener,
    owns_state: bool,
    state: StateFolder,
) -> anyhow::Result<()> {
    let (address, gateway) = (listener.local_addr()?, running.gateway.clone());
    let outbound = &running.control.context.outbound;
    let identity = Arc::new(Identity::new(address.ip().is_loopback(), outbound));
    let socket = owns_state.then(|| state.listen());
    let admin =
        Admin::new(running.control.clone(), gateway.clone(), identity.clone(), state, address);
    match socket {
        Some(Ok(socket)) => {
            let admin = admin.clone();
            tokio::spawn(serve_socket(socket, move |request: Request<Incoming>| {
                let admin = admin.clone();
                let (head, body) = request.into_parts();
                async move { admin.handle(&head, body, None).await }
            }));
        }
        Some(Err(error)) => tracing::warn!("commands will need --url to find this daemon: {error}"),
        None => {}
    }
    announce(&gateway.current.load(), address);
    admin.offer_sign_in_link();
    let front = Front::new(gateway.clone(), identity);
    tokio::spawn(front.clone().expire_idle_sessions());
    let closing = gateway.closing.clone();
    let listens_on_loopback = address.ip().is_loopback();
    let routes = Arc::new(Routes { front, admin, listens_on_loopback, closing: closing.clone() });
    // The main thread is not one of the runtime's workers.
    tokio::spawn(serve_tcp(listener, routes, gateway.current.clone(), closing)).await?;
    Ok(())
}

fn announce(table: &Table, address: SocketAddr) {
    let settings = &table.desired.settings;
    tracing::info!("listening on http://{address}");
    let base = settings
        .public_url
        .as_ref()
        .map_or_else(|| format!("http://{address}"), |url| url.to_string());
    let url = format!("{}{}", base.trim_end_matches('/'), settings.http_path);
    let needs_no_key =
        settings.anonymous.is_some() || table.is_open() && address.ip().is_loopback();
    let header = if needs_no_key { "" } else { " --header \"Authorization: Bearer KEY\"" };
    tracing::info!("to connect a client: claude mcp add --transport http remora {url}{header}");
    if !needs_no_key && table.desired.users.is_empty() && settings.oidc.is_none() {
        tracing::warn!(
            "nobody can connect: add a user with a key (`remora key new`), or set `anonymous`"
        );
    }
}
