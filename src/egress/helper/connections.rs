//! The helper's end of its stdio: the server's connections out, and Remora's in.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::stream;
use h2::client::{Builder, ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use http::{Method, Request};
use socket2::SockRef;
use tokio::io::AsyncBufReadExt;
use tokio::net::unix::pipe;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::io::StreamReader;

use super::dns::Names;
use super::redirect::{self, LISTENER_PORT};
use crate::egress::stream::{Stream, reset_on_close};
use crate::egress::wire::{
    CHUNK_SIZE, COMMANDS_PATH, CONNECTED_PATH, CONNECTION_WINDOW, Command, SMALL_CHUNK_BUDGET,
    STREAM_WINDOW, UNREACHABLE_PATH,
};

/// Further ones wait in the listener's queue.
const MAX_CONNECTIONS: usize = 256;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const DNS_PORT: u16 = 53;

type Remora = SendRequest<Bytes>;

/// Runs until its stdin closes.
pub async fn run() -> anyhow::Result<()> {
    let input = pipe::Receiver::from_owned_fd_unchecked(nonblocking(io::stdin())?)?;
    let output = pipe::Sender::from_owned_fd_unchecked(nonblocking(io::stdout())?)?;
    let (remora, connection) = Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(CHUNK_SIZE)
        .max_send_buffer_size(CHUNK_SIZE as usize)
        .data_frame_budget(SMALL_CHUNK_BUDGET)
        .max_local_error_reset_streams(None)
        .handshake(tokio::io::join(input, output))
        .await?;
    tokio::select! {
        biased;
        _ = connection => Ok(()),
        failed = serve(remora) => failed,
    }
}

fn nonblocking(stream: impl AsFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&stream, true)?;
    stream.as_fd().try_clone_to_owned()
}

async fn serve(remora: Remora) -> anyhow::Result<()> {
    let names = Arc::new(Names::default());
    tokio::spawn(names.clone().serve(UdpSocket::bind((Ipv4Addr::LOCALHOST, DNS_PORT)).await?));
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let listen_on = async |address: IpAddr| {
        let listener = TcpListener::bind((address, LISTENER_PORT)).await?;
        redirect::add_default_route(address)?;
        tokio::spawn(accept_all(listener, remora.clone(), names.clone(), slots.clone()));
        io::Result::Ok(())
    };
    listen_on(Ipv4Addr::LOCALHOST.into()).await.context("cannot set up its network")?;
    let has_ipv6 = listen_on(Ipv6Addr::LOCALHOST.into()).await.is_ok();

    let (response, request_body) = post(&remora, COMMANDS_PATH).await?;
    let mut unfinished_request = Some(request_body);
    let mut commands = StreamReader::new(chunks(response.await?.into_body())).lines();
    while let Some(line) = commands.next_line().await? {
        match serde_json::from_str(&line)? {
            Command::Redirect { ipv4_ports, ipv6_ports } => {
                redirect::set_rules(Ipv4Addr::LOCALHOST.into(), &ipv4_ports)
                    .context("cannot redirect connections, which needs nftables with NAT")?;
                if has_ipv6 {
                    // Without these, only addresses that are written as IPv6 cannot be reached.
                    redirect::set_rules(Ipv6Addr::LOCALHOST.into(), &ipv6_ports).ok();
                }
            }
            Command::Connect { port } => {
                tokio::spawn(connect_to_server(remora.clone(), port));
            }
        }
        if let Some(mut request) = unfinished_request.take() {
            request.send_data(Bytes::new(), true)?;
        }
    }
    Ok(())
}

fn chunks(mut body: RecvStream) -> impl stream::Stream<Item = io::Result<Bytes>> {
    stream::poll_fn(move |cx| {
        let polled = body.poll_data(cx).map_err(io::Error::other);
        polled.map_ok(|chunk| {
            body.flow_control().release_capacity(chunk.len()).ok();
            chunk
        })
    })
}

async fn accept_all(
    listener: TcpListener,
    remora: Remora,
    names: Arc<Names>,
    slots: Arc<Semaphore>,
) {
    loop {
        let Ok((tcp, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let slot = slots.clone().acquire_owned().await;
        let (remora, names) = (remora.clone(), names.clone());
        tokio::spawn(async move {
            carry_out(&remora, &names, tcp).await.ok();
            drop(slot);
        });
    }
}

async fn carry_out(remora: &Remora, names: &Names, tcp: TcpStream) -> anyhow::Result<()> {
    reset_on_close(&tcp)?;
    let target = original_target(&tcp)?;
    let authority = match names.name_of(target.ip()) {
        Some(name) => format!("{name}:{}", target.port()),
        None => target.to_string(),
    };
    let (response, send) = request(remora, Method::CONNECT, authority).await?;
    let receive = response.await?.into_body();
    Ok(Stream { send, receive }.carry_tcp(tcp, Ok).await?)
}

/// Where the server meant to connect to, before the kernel brought it here.
fn original_target(tcp: &TcpStream) -> anyhow::Result<SocketAddr> {
    let socket = SockRef::from(tcp);
    let is_ipv4 = tcp.local_addr()?.is_ipv4();
    let target = if is_ipv4 { socket.original_dst_v4()? } else { socket.original_dst_v6()? };
    target.as_socket().context("it is no IP address")
}

async fn connect_to_server(remora: Remora, port: u16) -> anyhow::Result<()> {
    let addresses = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    let Ok(tcp) = TcpStream::connect::<&[SocketAddr]>(&addresses).await else {
        post(&remora, UNREACHABLE_PATH).await?.0.await?;
        return Ok(());
    };
    let (response, send) = post(&remora, CONNECTED_PATH).await?;
    let receive = response.await?.into_body();
    Ok(Stream { send, receive }.carry_tcp(tcp, Ok).await?)
}

async fn post(remora: &Remora, path: &str) -> anyhow::Result<(ResponseFuture, SendStream<Bytes>)> {
    request(remora, Method::POST, format!("http://remora{path}")).await
}

async fn request(
    remora: &Remora,
    method: Method,
    target: String,
) -> anyhow::Result<(ResponseFuture, SendStream<Bytes>)> {
    let request = Request::builder().method(method).uri(target).body(())?;
    Ok(remora.clone().ready().await?.send_request(request, false)?)
}
