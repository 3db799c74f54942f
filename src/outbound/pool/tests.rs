//! The HTTP/1 pool against a mock server, with the clock paused.

use http::StatusCode;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::advance;

use super::*;
use crate::outbound::body::read_body;
use crate::outbound::proxy::Proxies;
use crate::outbound::testing::{MockServer, hold_clock, silent_listener, wait_until};
use crate::outbound::tls::client_config;

const MILLISECOND: Duration = Duration::from_millis(1);

fn new_pool() -> Arc<Pool> {
    let version = HttpVersion::Http1;
    let tls = client_config(None, version).unwrap();
    Arc::new(Pool::new(Connector::new(tls, Arc::new(Proxies::from_env()), version), version))
}

async fn get(pool: &Arc<Pool>, url: &str) -> HttpResult {
    pool.send(Request::get(url).body(Full::default()).unwrap(), "the mock").await
}

/// Makes a request, and waits until its connection is back in the pool.
async fn round_trip(pool: &Arc<Pool>, server: &MockServer) {
    let expected_idle = idle_count(pool).max(1);
    let response = get(pool, &server.url()).await.unwrap();
    assert_eq!(response.status(), StatusCode::OK);
    wait_until(|| idle_count(pool) == expected_idle).await;
}

fn idle_count(pool: &Pool) -> usize {
    pool.idle.lock().connections.len()
}

/// A connection to `server` that needs no socket.
async fn in_memory_connection(server: &MockServer) -> Connection {
    let (client_end, server_end) = tokio::io::duplex(1024);
    server.serve(server_end);
    let (mut sender, io_task) = handshake(TokioIo::new(client_end)).await.unwrap();
    tokio::spawn(io_task);
    sender.ready().await.unwrap();
    Connection { sender, is_forwarded: false, was_idle: false }
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_reused_for_as_long_as_it_is_never_idle_for_four_seconds() {
    let _clock = hold_clock();
    let server = MockServer::start().await;
    let pool = new_pool();
    for _ in 0..20 {
        round_trip(&pool, &server).await;
        advance(Duration::from_secs(4) - MILLISECOND).await;
    }
    assert_eq!(server.requests(), 20);
    assert_eq!(server.accepted_connections(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_expired_connection_is_not_used_even_before_it_has_been_closed() {
    let _clock = hold_clock();
    let server = MockServer::start().await;
    let pool = new_pool();
    // The expiry task looks at 4 s and 8 s. The connection expires between them, at 5 s.
    round_trip(&pool, &server).await;
    advance(Duration::from_secs(1)).await;
    round_trip(&pool, &server).await;
    advance(Duration::from_secs(3)).await;
    tokio::task::yield_now().await;
    advance(Duration::from_secs(1)).await;
    assert_eq!(idle_count(&pool), 1);

    round_trip(&pool, &server).await;
    assert_eq!(server.accepted_connections(), 2);
}

#[tokio::test(start_paused = true)]
async fn idle_connections_are_closed_each_time_that_the_pool_falls_quiet() {
    let _clock = hold_clock();
    let server = MockServer::start().await;
    let pool = new_pool();
    for _ in 0..2 {
        round_trip(&pool, &server).await;
        assert_eq!(server.open_connections(), 1);
        advance(Duration::from_secs(4)).await;
        wait_until(|| server.open_connections() == 0).await;
        assert!(!pool.idle.lock().has_expiry_task);
    }
}

#[tokio::test(start_paused = true)]
async fn connections_left_over_from_a_burst_expire_under_light_load() {
    let _clock = hold_clock();
    let server = MockServer::start().await;
    let pool = new_pool();
    for _ in 0..3 {
        pool.put_idle(in_memory_connection(&server).await);
    }
    for _ in 0..4 {
        round_trip(&pool, &server).await;
        advance(Duration::from_secs(1)).await;
    }
    wait_until(|| server.open_connections() == 1).await;
    assert_eq!(idle_count(&pool), 1);
    assert_eq!(server.accepted_connections(), 3);
}

#[tokio::test(start_paused = true)]
async fn connections_beyond_the_idle_limit_are_closed() {
    let _clock = hold_clock();
    let server = MockServer::start().await;
    let pool = new_pool();
    for _ in 0..MAX_IDLE_CONNECTIONS + 3 {
        pool.put_idle(in_memory_connection(&server).await);
    }
    assert_eq!(idle_count(&pool), MAX_IDLE_CONNECTIONS);
    wait_until(|| server.open_connections() == MAX_IDLE_CONNECTIONS).await;
}

#[tokio::test(start_paused = true)]
async fn dropping_the_pool_closes_its_connections() {
    let _clock = hold_clock();
    let server = MockServer::start().await;
    let pool = new_pool();
    round_trip(&pool, &server).await;
    drop(pool);
    wait_until(|| server.open_connections() == 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_busy_until_its_response_has_been_read() {
    let _clock = hold_clock();
    let server = MockServer::start().await;
    let size = 4 << 20;
    server.reply_with(StatusCode::OK, vec![b'x'; size]);
    let pool = new_pool();

    let first = get(&pool, &server.url()).await.unwrap();
    let second = get(&pool, &server.url()).await.unwrap();
    assert_eq!(server.accepted_connections(), 2);
    assert_eq!(idle_count(&pool), 0);

    for response in [first, second] {
        assert_eq!(read_body(response.into_body(), size).await.unwrap().len(), size);
    }
    wait_until(|| idle_count(&pool) == 2).await;
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_the_server_closed_while_idle_costs_no_request() {
    let _clock = hold_clock();
    let server = MockServer::start().await;
    let pool = new_pool();
    round_trip(&pool, &server).await;
    server.close_connections();
    wait_until(|| pool.idle.lock().connections[0].connection.sender.is_closed()).await;

    round_trip(&pool, &server).await;
    assert_eq!(server.requests(), 2);
    assert_eq!(server.accepted_connections(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_written_to_a_reused_connection_is_never_repeated() {
    let _clock = hold_clock();
    let (listener, address) = silent_listener().await;
    // Answers one request, and closes after reading the next. A retry would fail to connect.
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        let mut request = [0; 1024];
        assert!(stream.read(&mut request).await.unwrap() > 0);
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
        assert!(stream.read(&mut request).await.unwrap() > 0);
    });
    let pool = new_pool();
    let url = format!("http://{address}/");
    get(&pool, &url).await.unwrap();
    wait_until(|| idle_count(&pool) == 1).await;

    let error = get(&pool, &url).await.unwrap_err();
    assert!(error.sent);
    assert!(error.message.starts_with("the mock did not answer: "), "{error}");
}

#[tokio::test(start_paused = true)]
async fn connecting_times_out_after_ten_seconds_with_nothing_sent() {
    // The TLS handshake never gets a reply.
    let (_listener, address) = silent_listener().await;
    let start = Instant::now();
    let error = get(&new_pool(), &format!("https://{address}/")).await.unwrap_err();
    assert_eq!(start.elapsed(), Duration::from_secs(10));
    assert_eq!(error.message, "could not connect to the mock: no connection within 10s");
    assert!(!error.sent);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_still_connecting_takes_a_connection_that_becomes_idle() {
    let _clock = hold_clock();
    let (listener, address) = silent_listener().await;
    let server = MockServer::start().await;
    let pool = new_pool();
    let url = format!("https://{address}/");
    let mut request = std::pin::pin!(get(&pool, &url));
    let _stalled_handshake = tokio::select! {
        accepted = listener.accept() => accepted.unwrap(),
        _ = &mut request => panic!("the request ended without a connection"),
    };

    pool.put_idle(in_memory_connection(&server).await);
    let (response, ()) = tokio::join!(request, wait_until(|| server.requests() == 1));
    assert_eq!(response.unwrap().status(), StatusCode::OK);
}
