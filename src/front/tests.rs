//! Sessions and their streams through the whole front, over HTTP in memory, with the clock paused.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::{Endpoint, McpRouter};
use crate::capacity::Capacity;
use crate::config::Loader;
use crate::dispatch::Gateway;
use crate::http::{HttpRequest, ResponseBody, Slots};
use crate::identity::Identity;
use crate::outbound::Outbound;
use crate::protocol::{KEEP_ALIVE, headers};
use crate::state::State;
use crate::store::StateFolder;
use crate::table::{Observed, TableHandle, compile};
use crate::telemetry::Telemetry;

const INITIALIZE: &str =
    r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}"#;
const PING: &str = r#"{"jsonrpc":"2.0","id":2,"method":"ping"}"#;

/// An open gateway with no servers.
struct Fixture {
    gateway: Arc<Gateway>,
    router: McpRouter,
    _folder: TempDir,
}

impl Fixture {
    fn new() -> Arc<Self> {
        let folder = TempDir::new().unwrap();
        let state = StateFolder::at(&folder.path().join("state")).unwrap();
        let path = folder.path().join("remora.yaml");
        std::fs::write(&path, "servers: []").unwrap();
        let desired = Arc::new(Loader::new(&path, &state).load().result.unwrap());
        let tables = Arc::new(TableHandle::new(compile(&desired, &Observed::default(), 1)));
        let gateway = Gateway::new(
            tables,
            Telemetry::for_tests(&state),
            Capacity::new(64 << 20),
            Arc::default(),
            &state,
            State::embedded(&state),
            true,
        );
        let identity = Arc::new(Identity::new(true, &Outbound::new(&state)));
        let router = McpRouter::start(gateway.clone(), identity);
        Arc::new(Self { gateway, router, _folder: folder })
    }

    async fn handle(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<ResponseBody>, Infallible> {
        let (head, body) = request.into_parts();
        let table = self.gateway.table.load();
        let endpoint = Endpoint::find(&table.desired.settings, head.uri.path()).unwrap();
        let client = "127.0.0.1:1".parse().unwrap();
        let slot = &Slots::for_clients(self.gateway.capacity.clone()).admit().await;
        let request = HttpRequest { table, head: &head, body, client, slot };
        Ok(self.router.handle(endpoint, request).await)
    }

    /// Sends one request on a connection of its own.
    async fn send(
        self: &Arc<Self>,
        request: http::request::Builder,
        body: &'static str,
    ) -> Response<Incoming> {
        let (client_end, server_end) = tokio::io::duplex(4096);
        let fixture = self.clone();
        let service = service_fn(move |request| fixture.clone().handle(request));
        let server = hyper::server::conn::http1::Builder::new();
        tokio::spawn(server.serve_connection(TokioIo::new(server_end), service));
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(client_end)).await.unwrap();
        tokio::spawn(connection);
        let request = request.header("host", "localhost").body(Full::<Bytes>::from(body));
        sender.send_request(request.unwrap()).await.unwrap()
    }

    async fn open_session(self: &Arc<Self>) -> String {
        let response = self.send(Request::post("/mcp"), INITIALIZE).await;
        response.headers()[headers::SESSION_ID].to_str().unwrap().into()
    }

    async fn in_session(self: &Arc<Self>, method: Method, token: &str) -> Response<Incoming> {
        let body = if method == Method::POST { PING } else { "" };
        let request = Request::builder().method(method).uri("/mcp");
        self.send(request.header(headers::SESSION_ID, token), body).await
    }

    async fn ping(self: &Arc<Self>, token: &str) -> StatusCode {
        self.in_session(Method::POST, token).await.status()
    }
}

/// `None` at the end of the stream.
async fn next_chunk(stream: &mut Response<Incoming>) -> Option<Bytes> {
    Some(stream.frame().await?.unwrap().into_data().unwrap())
}

async fn sleep_minutes(minutes: u64) {
    sleep(Duration::from_secs(minutes * 60)).await;
}

#[tokio::test(start_paused = true)]
async fn a_session_still_works_after_a_day_of_silence() {
    let fixture = Fixture::new();
    let token = fixture.open_session().await;
    drop(fixture.in_session(Method::GET, &token).await);
    sleep_minutes(24 * 60).await;
    assert_eq!(fixture.ping(&token).await, StatusCode::OK);
}

#[tokio::test(start_paused = true)]
async fn an_ended_session_stays_ended_after_its_entry_has_expired() {
    let fixture = Fixture::new();
    let token = fixture.open_session().await;
    fixture.in_session(Method::DELETE, &token).await;
    sleep_minutes(59).await;
    assert_eq!(fixture.ping(&token).await, StatusCode::NOT_FOUND);
    sleep_minutes(62).await;
    assert_eq!(fixture.ping(&token).await, StatusCode::NOT_FOUND);
}

#[tokio::test(start_paused = true)]
async fn a_silent_stream_is_kept_alive_for_hours_and_ends_with_its_session() {
    let fixture = Fixture::new();
    let token = fixture.open_session().await;
    let mut stream = fixture.in_session(Method::GET, &token).await;
    let start = Instant::now();
    for seconds in (0..=2 * 3600).step_by(15) {
        assert_eq!(next_chunk(&mut stream).await.unwrap(), KEEP_ALIVE);
        assert_eq!(start.elapsed().as_secs(), seconds);
    }
    // DELETE finds the stream only if the session's state has not expired.
    fixture.in_session(Method::DELETE, &token).await;
    assert_eq!(next_chunk(&mut stream).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_legacy_sse_session_lasts_exactly_as_long_as_its_stream() {
    let fixture = Fixture::new();
    let mut stream = fixture.send(Request::get("/sse"), "").await;
    let first_event = String::from_utf8(next_chunk(&mut stream).await.unwrap().into()).unwrap();
    let path = first_event.strip_prefix("event: endpoint\ndata: ").unwrap().trim_end();
    let ping = async || fixture.send(Request::post(path), PING).await.status();

    for _ in (0..=2 * 3600).step_by(15) {
        assert_eq!(next_chunk(&mut stream).await.unwrap(), KEEP_ALIVE);
    }
    assert_eq!(ping().await, StatusCode::ACCEPTED);
    assert!(next_chunk(&mut stream).await.unwrap().starts_with(b"event: message\n"));

    drop(stream);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(ping().await, StatusCode::NOT_FOUND);
}
