//! Accepting connections, bounding them, and letting them finish.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, UnixListener};
use tokio::time::{Sleep, interval, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::body::Body;
use super::{Fallback, Front};
use crate::util::poll_write_joined;

const MAX_DESCRIPTORS: u64 = 65_536;
/// How long a request's head may take, and so how long a connection may sit idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a client may read nothing of what it is sent.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BUFFER: usize = 64 << 10;
const BUSY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";

/// Serves until the gateway closes, and then lets the requests in progress finish.
pub async fn serve_tcp(front: Arc<Front>, listener: TcpListener, fallback: Fallback) {
    let (connections, most) = (TaskTracker::new(), most_connections());
    let mut sweeps = interval(Duration::from_secs(60));
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = sweeps.tick() => { front.sessions.forget_the_silent(); continue }
            () = front.gateway.closing.cancelled() => break,
        };
        match accepted {
            Ok((stream, _)) if connections.len() >= most => {
                drop(stream.into_std().map(|mut stream| io::Write::write(&mut stream, BUSY)));
            }
            Ok((stream, peer)) => {
                stream.set_nodelay(true).ok();
                let (front, fallback) = (front.clone(), fallback.clone());
                connections.spawn(async move {
                    let answer = |request| front.handle(request, peer, &fallback);
                    serve_connection(stream, answer, &front.gateway.closing).await;
                });
            }
            Err(error) => pause_after(&error).await,
        }
    }
    drop(listener);
    connections.close();
    timeout(front.gateway.current.load().desired.settings.limits.drain_timeout, connections.wait())
        .await
        .ok();
}

/// Serves the state folder's socket, for as long as the process runs.
pub async fn serve_socket(listener: UnixListener, fallback: Fallback) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let fallback = fallback.clone();
                tokio::spawn(async move {
                    let answer = |request| {
                        futures_util::FutureExt::map(fallback(request, None), |it| {
                            it.map(Body::Whole)
                        })
                    };
                    serve_connection(stream, answer, &CancellationToken::new()).await;
                });
            }
            Err(error) => pause_after(&error).await,
        }
    }
}

async fn pause_after(error: &io::Error) {
    tracing::warn!("cannot accept a connection: {error}");
    sleep(Duration::from_millis(100)).await;
}

/// Half of the descriptors, since each call may need another for its upstream.
fn most_connections() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(MAX_DESCRIPTORS).min(MAX_DESCRIPTORS);
    if current.is_some_and(|current| current < wanted) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).ok();
    }
    (getrlimit(Resource::Nofile).current.unwrap_or(wanted).min(wanted) / 2) as usize
}

async fn serve_connection<F: Future<Output = Response<Body>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<Incoming>) -> F,
    closing: &CancellationToken,
) {
    let service =
        service_fn(|request| futures_util::FutureExt::map(answer(request), Ok::<_, Infallible>));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_BUFFER);
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(Impatient { stream, stalled: None }), service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok();
}

/// A stream whose writes fail once they have been stuck for too long.
struct Impatient<S> {
    stream: S,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl<S> Impatient<S> {
    fn watch<T>(
        &mut self,
        cx: &mut Context<'_>,
        written: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if written.is_ready() {
            self.stalled = None;
            return written;
        }
        ready!(
            self.stalled.get_or_insert_with(|| Box::pin(sleep(WRITE_TIMEOUT))).as_mut().poll(cx)
        );
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Impatient<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Impatient<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.watch(cx, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = poll_write_joined(&mut self.stream, cx, parts);
        self.watch(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
