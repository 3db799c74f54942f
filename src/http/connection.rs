//! Serving HTTP/1 on one connection, whatever kind of stream it is.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use super::body::ResponseBody;
use super::write_timeout::WriteTimeout;

/// How long a request's head may take to arrive, and so how long a connection may sit idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a client may read nothing of what it is sent.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// The size of hyper's buffers, which also limits a request's head.
const MAX_BUFFER: usize = 64 << 10;

/// Serves until the connection ends. After `closing`, it ends with the request in progress.
pub async fn serve_connection<F: Future<Output = Response<ResponseBody>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    respond: impl Fn(Request<Incoming>) -> F,
    closing: &CancellationToken,
) {
    let service = service_fn(|request| respond(request).map(Ok::<_, Infallible>));
    let stream = TokioIo::new(WriteTimeout::new(stream, WRITE_TIMEOUT));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_BUFFER);
    let mut connection = pin!(builder.serve_connection(stream, service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok();
}
