//! `remora serve`: the gateway, for one client on stdio or as a daemon on HTTP.

use std::fs::File;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail};
use clap::ValueEnum;
use http::Request;
use hyper::body::Incoming;
use rustix::process::Signal;
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{self, SignalKind, signal};
use tokio::time::sleep;

use super::Paths;
use super::routes::Routes;
use super::running::RunningGateway;
use super::terminal::note;
use crate::admin::Admin;
use crate::config::{self, ListenerTls, Scalar, Settings};
use crate::egress::set_own_listener;
use crate::front::{self, McpRouter};
use crate::http::{RequestBody, base_url, bind, serve_socket, serve_tcp};
use crate::identity::Identity;
use crate::issuer::Issuer;
use crate::launch::check_not_nested;
use crate::reconcile::{Control, Mode};
use crate::search::keep_embeddings_current;
use crate::secret::MasterKey;
use crate::store::StateFolder;
use crate::table::Table;
use crate::util::shell_quote;

#[derive(clap::Args, Default, PartialEq)]
pub struct Args {
    /// How clients connect, whatever the file says
    #[arg(long)]
    transport: Option<Transport>,
    /// The address to listen on, whatever the file says; implies --transport http
    #[arg(long, value_name = "ADDRESS:PORT", value_parser = parse_address)]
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

fn parse_address(text: &str) -> Result<SocketAddr, String> {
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
    super::block_on(serve(args, paths))
}

async fn serve(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    check_not_nested(&paths.config).map_err(anyhow::Error::msg)?;
    let state = paths.state()?;
    // A signal that has a handler no longer ends the process. With SIGXFSZ handled, a limit on the
    // size of files makes writes fail, as a full disk does.
    let hangups = signal(SignalKind::hangup())?;
    let _ = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;

    let mut listener = None;
    let mut state_lock = None;
    // The closure runs before any server is started, so a daemon that cannot serve starts none.
    let running = RunningGateway::start(paths, |settings| {
        let mode = args.mode(settings);
        if mode == Mode::Daemon {
            listener = Some(bind_listener(&args, settings)?);
            state_lock = lock_state_folder(&state)?;
        }
        Ok(mode)
    })?;
    let reloading = tokio::spawn(reload_on_hangup(hangups, running.control.clone()));
    running.vital_tasks.watch("the handler of SIGHUP", reloading);

    let serve = async |running: &RunningGateway| match listener {
        Some(listener) => serve_http(running, listener, state, state_lock.as_ref()).await,
        None => serve_stdio(running, args.user).await,
    };
    running.run(serve).await??;
    Ok(ExitCode::SUCCESS)
}

fn bind_listener(args: &Args, settings: &Settings) -> anyhow::Result<TcpListener> {
    if args.user.is_some() {
        bail!("--user is for stdio; over HTTP each caller's key says who they are");
    }
    if let Some(ListenerTls { certificate: Err(reason) }) = &settings.tls {
        bail!("cannot serve HTTPS as `tls` asks: {reason}");
    }
    let address = args.listen.unwrap_or(settings.listen);
    let listener = bind(address)
        .with_context(|| format!("cannot listen on {address} (choose another with --listen)"))?;
    set_own_listener(listener.local_addr()?);
    Ok(listener)
}

/// `None` if the folder cannot be written to, in which case the daemon serves without the lock.
fn lock_state_folder(state: &StateFolder) -> anyhow::Result<Option<File>> {
    let folder = state.path("");
    match state.try_lock_as_daemon() {
        Ok(Some(lock)) => Ok(Some(lock)),
        Ok(None) => bail!(
            "another daemon uses the state folder {}; give this one its own --state-dir",
            folder.display()
        ),
        Err(error) => {
            note!("warning: cannot write to the state folder {}: {error}", folder.display());
            Ok(None)
        }
    }
}

async fn reload_on_hangup(mut hangups: unix::Signal, control: Arc<Control>) {
    while hangups.recv().await.is_some() {
        control.reload().await;
    }
}

async fn serve_stdio(running: &RunningGateway, user: Option<String>) -> anyhow::Result<()> {
    let credential = running.caller(user)?.credential;
    front::serve_stdio(running.gateway.clone(), credential).await;
    Ok(())
}

async fn serve_http(
    running: &RunningGateway,
    listener: TcpListener,
    state: StateFolder,
    state_lock: Option<&File>,
) -> anyhow::Result<()> {
    let RunningGateway { control, gateway, .. } = running;
    let address = listener.local_addr()?;
    let listens_on_loopback = address.ip().is_loopback();
    let outbound = &control.context.outbound;
    let issuer = Issuer::new(
        &state,
        gateway.table.clone(),
        gateway.grants.clone(),
        gateway.marks.clone(),
        outbound,
    );
    gateway.console_url.set(Box::new(move |settings| base_url(settings, address))).ok();
    tokio::spawn(gateway.clone().keep_announcing_approvals());
    tokio::spawn(gateway.clone().keep_sweeping());
    let identity =
        Arc::new(Identity::new(listens_on_loopback, outbound).accepting(issuer.tokens.clone()));
    let admin = Admin::new(
        control.clone(),
        gateway.clone(),
        identity.clone(),
        issuer.clone(),
        state.clone(),
        address,
    );
    if state_lock.is_some() {
        // Only a gateway makes its own key, so it does that before `remora secret encrypt` asks.
        if let Err(error) = MasterKey::open(&state) {
            tracing::warn!("this gateway has no key: {error:#}");
        }
        // Listening replaces the folder's socket, which only the holder of the lock may do.
        match state.listen() {
            Ok(socket) => spawn_command_socket(running, socket, admin.clone()),
            Err(error) => tracing::warn!("commands will need --url to find this daemon: {error}"),
        }
    }
    log_how_to_connect(&gateway.table.load(), address);
    admin.offer_sign_in_link();
    tokio::spawn(admin.clone().keep_sharing_sign_outs());

    let embedding = tokio::spawn(keep_embeddings_current(
        control.search.clone(),
        control.table.clone(),
        control.context.outbound.clone(),
        state,
        gateway.closing.clone(),
    ));
    let mcp = McpRouter::start(gateway.clone(), identity);
    let closing = gateway.closing.clone();
    let routes =
        Arc::new(Routes { mcp, issuer, admin, listens_on_loopback, closing: closing.clone() });
    // Spawned, so that it accepts on one of the runtime's workers, which the main thread is not.
    let serving = serve_tcp(
        listener,
        routes.clone(),
        gateway.table.clone(),
        gateway.capacity.clone(),
        closing,
    );
    let serving = running.vital_tasks.watch("the listener", tokio::spawn(serving));
    let drained = async {
        serving.await?;
        routes.mcp.wait_for_detached_calls().await;
        // It saves what it has embedded so far.
        embedding.await?;
        Ok(())
    };
    let drain_timed_out = async {
        gateway.closing.cancelled().await;
        sleep(gateway.table.load().desired.settings.limits.drain_timeout).await;
    };
    tokio::select! {
        drained = drained => drained,
        () = drain_timed_out => Ok(()),
    }
}

/// Serves the admin API to commands on this machine, such as `remora status`.
fn spawn_command_socket(running: &RunningGateway, socket: UnixListener, admin: Arc<Admin>) {
    let handle = move |request: Request<Incoming>| {
        let admin = admin.clone();
        let (head, body) = request.into_parts();
        async move { admin.handle(&head, &mut RequestBody::new(body, None), None).await }
    };
    let serving = serve_socket(socket, running.gateway.capacity.clone(), handle);
    running.vital_tasks.watch("the state folder's socket", tokio::spawn(serving));
}

fn log_how_to_connect(table: &Table, address: SocketAddr) {
    let settings = &table.desired.settings;
    tracing::info!("listening on {}://{address}", settings.scheme());
    let url = base_url(settings, address) + &settings.http_path;
    let url = shell_quote(&url);
    let needs_no_key =
        settings.anonymous.is_some() || (table.is_open() && address.ip().is_loopback());
    let header = if needs_no_key || settings.takes_tokens() {
        ""
    } else {
        " --header \"Authorization: Bearer KEY\""
    };
    tracing::info!("to connect a client: claude mcp add --transport http remora {url}{header}");
    if !needs_no_key && table.desired.users.is_empty() && settings.oidc.is_none() {
        tracing::warn!(
            "nobody can connect: add a user with a key (`remora user add NAME`), or set `anonymous`"
        );
    }
}
