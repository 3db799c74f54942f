//! Serving HTTP/1 on one connection, whatever kind of stream it is.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::yield_now;
use tokio_util::sync::CancellationToken;

use super::body::ResponseBody;
use super::metered::MAX_BUFFER_SIZE;
use super::slot::Slot;

/// How long a request's head may take to arrive, and so how long a connection may sit idle.
pub const HEADER_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves until the connection ends or is evicted. After `closing`, it ends with the request in
/// progress.
///
/// A timeout is an error, also that of an idle connection. `stream` must be metered for `slot`.
pub async fn serve_connection<F: Future<Output = Response<ResponseBody>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    slot: &Arc<Slot>,
    respond: impl Fn(Request<Incoming>) -> F,
    closing: &CancellationToken,
) -> hyper::Result<()> {
    let respond = &respond;
    let service = service_fn(|request| {
        let is_pipelined = slot.begin_request();
        async move {
            // hyper would answer 16 in one turn, and a few such clients would hold up all others.
            if is_pipelined {
                yield_now().await;
            }
            Ok::<_, Infallible>(report_end(respond(request).await, slot))
        }
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_BUFFER_SIZE);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        ended = &mut connection => return ended,
        () = slot.evicted() => return Ok(()),
        () = closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        biased;
        ended = connection => ended,
        () = slot.evicted() => Ok(()),
    }
}

/// Tells the slot when hyper has taken all of the response.
fn report_end(response: Response<ResponseBody>, slot: &Arc<Slot>) -> Response<ResponseBody> {
    slot.wait_for_client();
    response.map(|body| match body {
        ResponseBody::Whole(_) => {
            slot.end_response();
            body
        }
        ResponseBody::Stream(chunks) => {
            let slot = slot.clone();
            let end = stream::poll_fn(move |_| {
                slot.end_response();
                Poll::Ready(None)
            });
            ResponseBody::Stream(chunks.chain(end).boxed())
        }
    })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use bytes::Bytes;
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
    use tokio::task::JoinHandle;
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::capacity::Capacity;
    use crate::http::metered::Metered;
    use crate::http::slot::Slots;
    use crate::http::write_timeout::WriteTimeout;

    const PIPE_SIZE: usize = 1024;
    const BODY_SIZE: usize = 10 * PIPE_SIZE;

    /// The client's end of a connection whose every response has `BODY_SIZE` bytes.
    struct Client {
        stream: DuplexStream,
        closing: CancellationToken,
        /// Gives the seconds after which the server let go of the connection.
        server: JoinHandle<u64>,
    }

    impl Client {
        fn connect(seconds_to_respond: u64) -> Self {
            let (stream, server_stream) = duplex(PIPE_SIZE);
            let respond = move |_| async move {
                sleep(Duration::from_secs(seconds_to_respond)).await;
                Response::new(ResponseBody::Whole(Bytes::from(vec![b'#'; BODY_SIZE])))
            };
            let closing = CancellationToken::new();
            let server_closing = closing.clone();
            let server = tokio::spawn(async move {
                let start = Instant::now();
                let slot = Slots::for_clients(Capacity::new(64 << 20)).admit().await;
                let server_stream = WriteTimeout::new(Metered::new(server_stream, &slot));
                serve_connection(server_stream, &slot, respond, &server_closing).await.ok();
                start.elapsed().as_secs()
            });
            Self { stream, closing, server }
        }

        async fn send_request(&mut self) {
            self.stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        }

        /// Reads a whole response, with a pause after each pipeful.
        async fn read_response(&mut self, pause_seconds: u64) {
            let mut buffer = [0; PIPE_SIZE];
            let mut body_size = 0;
            while body_size < BODY_SIZE {
                let size = self.stream.read(&mut buffer).await.unwrap();
                assert_ne!(size, 0, "the connection was closed");
                body_size += buffer[..size].iter().filter(|&&byte| byte == b'#').count();
                sleep(Duration::from_secs(pause_seconds)).await;
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_head_must_arrive_in_thirty_seconds_however_it_trickles() {
        let mut client = Client::connect(0);
        for part in ["GET / HTTP/1.1\r\n", "A: 1\r\n", "B: 2\r\n"] {
            client.stream.write_all(part.as_bytes()).await.unwrap();
            sleep(Duration::from_secs(10)).await;
        }
        assert_eq!(client.server.await.unwrap(), 30);
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_is_closed_thirty_seconds_after_its_last_response() {
        let mut client = Client::connect(0);
        for _ in 0..3 {
            sleep(Duration::from_secs(29)).await;
            client.send_request().await;
            client.read_response(0).await;
        }
        assert_eq!(client.server.await.unwrap(), 3 * 29 + 30);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_reads_nothing_for_a_minute_loses_its_connection() {
        let mut client = Client::connect(0);
        client.send_request().await;
        assert_eq!(client.server.await.unwrap(), 60);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_reads_slowly_gets_its_whole_response() {
        let mut client = Client::connect(0);
        client.send_request().await;
        client.read_response(59).await;
    }

    #[tokio::test]
    async fn pipelined_requests_take_a_turn_each() {
        let (mut client, stream) = duplex(1 << 16);
        client.write_all(&b"GET / HTTP/1.1\r\n\r\n".repeat(100)).await.unwrap();
        let slot = Slots::for_clients(Capacity::new(64 << 20)).admit().await;
        let answered = Cell::new(0);
        let respond = |_| async {
            answered.set(answered.get() + 1);
            Response::new(ResponseBody::Whole(Bytes::new()))
        };
        let closing = CancellationToken::new();
        let stream = Metered::new(stream, &slot);
        let mut serving = pin!(serve_connection(stream, &slot, respond, &closing));
        for turn in 1..=3 {
            assert!(serving.as_mut().now_or_never().is_none());
            assert_eq!(answered.get(), turn);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_request_outlasts_both_timeouts_and_the_start_of_a_shutdown() {
        let mut client = Client::connect(600);
        client.send_request().await;
        sleep(Duration::from_secs(300)).await;
        client.closing.cancel();
        client.read_response(0).await;
        assert_eq!(client.server.await.unwrap(), 600);
    }
}
