//! The timeouts of HTTP/2, against hyper's client and a paused clock.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::serve_http2;
use crate::capacity::{Capacity, Holder, Share};
use crate::http::body::ResponseBody;
use crate::http::metered::Metered;
use crate::http::slot::{Slot, Slots};
use crate::http::write_timeout::WriteTimeout;

const WINDOW: u32 = 10_000;
const BODY_SIZE: usize = 10 * WINDOW as usize;

/// It answers `/SECONDS` after that time, with `BODY_SIZE` bytes that are charged to `bodies`.
struct Server {
    closing: CancellationToken,
    bodies: Share,
    /// Gives the seconds after which it let go of the connection.
    task: JoinHandle<u64>,
}

fn serve() -> (Server, DuplexStream) {
    let (client, stream) = duplex(1 << 16);
    let capacity = Capacity::new(64 << 20);
    let bodies = capacity.memory.share(Holder::Caller(None));
    let share = bodies.clone();
    let respond = move |request: Request<Incoming>, _: Arc<Slot>| {
        let (seconds, share) = (request.uri().path()[1..].parse().unwrap(), share.clone());
        async move {
            sleep(Duration::from_secs(seconds)).await;
            Response::new(ResponseBody::Whole(share.hold(vec![0; BODY_SIZE].into()).unwrap()))
        }
    };
    let closing = CancellationToken::new();
    let server_closing = closing.clone();
    let task = tokio::spawn(async move {
        let start = Instant::now();
        let slot = Slots::for_clients(capacity).admit().await;
        let stream = WriteTimeout::new(Metered::new(stream, &slot));
        serve_http2(stream, &slot, respond, &server_closing).await.ok();
        start.elapsed().as_secs()
    });
    (Server { closing, bodies, task }, client)
}

#[derive(Clone)]
struct Client(SendRequest<Empty<Bytes>>);

impl Client {
    /// It pings every few seconds, which must keep nothing alive.
    async fn new(stream: DuplexStream, window: u32) -> Self {
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(Duration::from_secs(7))
            .keep_alive_while_idle(true)
            .initial_stream_window_size(window)
            .handshake(TokioIo::new(stream))
            .await
            .unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    async fn get(&mut self, seconds: u64) -> Incoming {
        let request = Request::get(format!("https://localhost/{seconds}")).body(Empty::new());
        self.0.send_request(request.unwrap()).await.unwrap().into_body()
    }
}

async fn size_of(body: Incoming) -> Option<usize> {
    Some(body.collect().await.ok()?.to_bytes().len())
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_finishes_its_preface_or_a_head_is_closed_after_thirty_seconds() {
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    let settings = b"\0\0\0\x04\0\0\0\0\0";
    let unfinished_head = b"\0\0\x01\x01\0\0\0\0\x01\x82";
    for sent in [preface[..5].to_vec(), [&preface[..], settings, unfinished_head].concat()] {
        let (server, mut stream) = serve();
        stream.write_all(&sent).await.unwrap();
        assert_eq!(server.task.await.unwrap(), 31);
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_closed_thirty_seconds_after_its_last_response() {
    let (server, stream) = serve();
    let mut client = Client::new(stream, WINDOW).await;
    for _ in 0..3 {
        sleep(Duration::from_secs(29)).await;
        assert_eq!(size_of(client.get(0).await).await, Some(BODY_SIZE));
    }
    assert_eq!(server.task.await.unwrap(), 3 * 29 + 30);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_not_read_for_a_minute_is_reset_alone_and_its_memory_freed() {
    for window in [0, WINDOW, BODY_SIZE as u32 - 1] {
        let (server, stream) = serve();
        let mut client = Client::new(stream, window).await;
        let mut other = client.clone();
        let slow = tokio::spawn(async move { drop(other.get(100).await) });
        let unread = client.get(0).await;
        sleep(Duration::from_secs(59)).await;
        assert_eq!(server.bodies.held(), BODY_SIZE);
        sleep(Duration::from_secs(2)).await;
        assert_eq!(server.bodies.held(), 0);
        assert_eq!(size_of(unread).await, None);
        slow.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_reads_slowly_gets_its_whole_response() {
    let (_server, stream) = serve();
    let mut client = Client::new(stream, WINDOW).await;
    let mut body = client.get(0).await;
    let mut size = 0;
    while let Some(frame) = body.frame().await {
        size += frame.unwrap().into_data().unwrap().len();
        sleep(Duration::from_secs(59)).await;
    }
    assert_eq!(size, BODY_SIZE);
}

#[tokio::test(start_paused = true)]
async fn a_slow_request_outlasts_both_timeouts_and_the_start_of_a_shutdown() {
    let (server, stream) = serve();
    let mut client = Client::new(stream, WINDOW).await;
    let reading = tokio::spawn(async move { size_of(client.get(600).await).await });
    sleep(Duration::from_secs(300)).await;
    server.closing.cancel();
    assert_eq!(reading.await.unwrap(), Some(BODY_SIZE));
    assert_eq!(server.task.await.unwrap(), 600);
}
