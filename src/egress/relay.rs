//! Remora's end of a helper's stdio.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use h2::server::{Builder, Connection, SendResponse};
use h2::{RecvStream, SendStream};
use http::{Method, Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::route::Route;
use super::stream::Stream;
use super::wire::{
    CHUNK_SIZE, COMMANDS_PATH, CONNECTED_PATH, CONNECTION_WINDOW, Command, SMALL_CHUNK_BUDGET,
    STREAM_WINDOW,
};
use crate::config::{EgressList, Host};
use crate::outbound::{Tunnel, TunnelRequest};

const START_TIMEOUT: Duration = Duration::from_secs(30);
/// How many connections to the server may be asked for and not yet made.
const MAX_TUNNEL_REQUESTS: usize = 1024;

/// Dropping it cuts every connection, and closes the helper's stdin, at which the helper exits.
pub struct Relay {
    /// Leads to the port of a server that speaks HTTP.
    pub tunnel: Tunnel,
    ended: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

struct Session {
    route: Arc<Route>,
    server_port: Option<u16>,
    commands: SendStream<Bytes>,
    /// Each has had its [`Command::Connect`]. Any connection does for any of them.
    waiting: VecDeque<TunnelRequest>,
    connections: JoinSet<()>,
}

impl Relay {
    /// Returns once the helper catches connections, so that the server can be started.
    pub async fn start(
        stdio: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        route: Route,
        server_port: Option<u16>,
    ) -> anyhow::Result<Self> {
        let starting =
            timeout(START_TIMEOUT, Self::start_without_timeout(stdio, route, server_port));
        starting.await.context("it does not answer")?
    }

    async fn start_without_timeout(
        stdio: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        route: Route,
        server_port: Option<u16>,
    ) -> anyhow::Result<Self> {
        let mut helper = Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(CHUNK_SIZE)
            .max_send_buffer_size(CHUNK_SIZE as usize)
            .data_frame_budget(SMALL_CHUNK_BUDGET)
            .max_local_error_reset_streams(None)
            .handshake(stdio)
            .await?;
        let (request, mut respond) = helper.accept().await.context("it has ended")??;
        ensure!(request.uri().path() == COMMANDS_PATH, "it is of another release of Remora");

        let mut lists = route.egress.list.subscribe();
        lists.mark_changed();
        let session = Session {
            route: Arc::new(route),
            server_port,
            commands: respond.send_response(Response::new(()), false)?,
            waiting: VecDeque::new(),
            connections: JoinSet::new(),
        };
        let (tunnel, tunnel_requests) = Tunnel::new();
        let ended = CancellationToken::new();
        let on_end = ended.clone().drop_guard();
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let _on_end = on_end;
            session.run(helper, lists, tunnel_requests).await;
        }));
        request.into_body().data().await.transpose()?;
        Ok(Self { tunnel, ended, _task: task })
    }

    /// Waits until the helper is gone.
    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }
}

impl Session {
    async fn run(
        mut self,
        mut helper: Connection<impl AsyncRead + AsyncWrite + Unpin, Bytes>,
        mut lists: watch::Receiver<EgressList>,
        mut tunnel_requests: mpsc::Receiver<TunnelRequest>,
    ) {
        loop {
            let has_room = self.waiting.len() < MAX_TUNNEL_REQUESTS;
            tokio::select! {
                accepted = helper.accept() => {
                    let Some(Ok((request, respond))) = accepted else { return };
                    self.serve(request, respond);
                }
                Ok(()) = lists.changed() => {
                    let list = lists.borrow_and_update().clone();
                    self.redirect(&list);
                }
                Some(request) = tunnel_requests.recv(), if has_room => {
                    if let Some(port) = self.server_port {
                        self.waiting.push_back(request);
                        self.send(&Command::Connect { port });
                    }
                }
                Some(_) = self.connections.join_next() => {}
            }
        }
    }

    fn serve(&mut self, request: Request<RecvStream>, respond: SendResponse<Bytes>) {
        let (head, receive) = request.into_parts();
        if head.method == Method::CONNECT {
            let route = self.route.clone();
            self.connections.spawn(async move {
                if let (Some(host), Some(port)) = (head.uri.host(), head.uri.port_u16()) {
                    route.serve(host, port, receive, respond).await;
                }
            });
        } else if let Some(request) = self.waiting.pop_front()
            && head.uri.path() == CONNECTED_PATH
        {
            self.connections.spawn(async {
                carry_to_server(request, receive, respond).await.ok();
            });
        }
    }

    fn redirect(&mut self, list: &EgressList) {
        let ports_of = |address| {
            let mut ports = list.ports_of(&Host::Address(address));
            // The helper itself connects to that one.
            ports.retain(|port| Some(*port) != self.server_port);
            ports
        };
        let ipv4_ports = ports_of(Ipv4Addr::LOCALHOST.into());
        let ipv6_ports = ports_of(Ipv6Addr::LOCALHOST.into());
        self.send(&Command::Redirect { ipv4_ports, ipv6_ports });
    }

    /// It fails only if the helper is gone, which `run` notices.
    fn send(&mut self, command: &Command) {
        let line = format!("{}\n", serde_json::json!(command));
        self.commands.send_data(line.into(), false).ok();
    }
}

async fn carry_to_server(
    request: TunnelRequest,
    receive: RecvStream,
    mut respond: SendResponse<Bytes>,
) -> anyhow::Result<()> {
    let (near, far) = UnixStream::pair()?;
    let send = respond.send_response(Response::new(()), false)?;
    request.send(near).ok();
    Ok(Stream { send, receive }.carry(far, Ok).await?)
}
