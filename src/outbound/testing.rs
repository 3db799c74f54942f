//! A mock HTTP server on loopback, and a way to use real sockets while tokio's clock is paused.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

/// While this lives, the paused clock moves only by `tokio::time::advance`.
///
/// Otherwise it jumps to the next timer whenever all tasks wait, even if they wait for a socket,
/// and every request would time out. tokio does not jump while a blocking task runs.
pub struct HeldClock {
    _ends_blocking_task: mpsc::Sender<()>,
}

pub fn hold_clock() -> HeldClock {
    let (sender, receiver) = mpsc::channel();
    tokio::task::spawn_blocking(move || receiver.recv());
    HeldClock { _ends_blocking_task: sender }
}

/// Runs other tasks until `condition` holds, without moving the clock.
pub async fn wait_until(condition: impl Fn() -> bool) {
    for _ in 0..5000 {
        tokio::task::yield_now().await;
        if condition() {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    panic!("the condition never held");
}

/// A port that takes connections and never sends a byte.
pub async fn silent_listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Answers every request with the reply that was last set.
pub struct MockServer {
    pub address: SocketAddr,
    state: Arc<Mutex<MockState>>,
}

#[derive(Default)]
struct MockState {
    status: StatusCode,
    body: Bytes,
    requests: usize,
    /// The task of each connection, in the order that they were accepted.
    connections: Vec<JoinHandle<()>>,
}

impl MockServer {
    pub async fn start() -> Self {
        let (listener, address) = silent_listener().await;
        let server = Self { address, state: Arc::default() };
        let acceptor = Self { address, state: server.state.clone() };
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                acceptor.serve(stream);
            }
        });
        server
    }

    pub fn serve(&self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let state = self.state.clone();
        let service = service_fn(move |_request| {
            let mut state = state.lock();
            state.requests += 1;
            let mut response = Response::new(Full::new(state.body.clone()));
            *response.status_mut() = state.status;
            std::future::ready(Ok::<_, Infallible>(response))
        });
        let task = tokio::spawn(async move {
            http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok();
        });
        self.state.lock().connections.push(task);
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    pub fn reply_with(&self, status: StatusCode, body: impl Into<Bytes>) {
        let mut state = self.state.lock();
        state.status = status;
        state.body = body.into();
    }

    pub fn requests(&self) -> usize {
        self.state.lock().requests
    }

    pub fn accepted_connections(&self) -> usize {
        self.state.lock().connections.len()
    }

    pub fn open_connections(&self) -> usize {
        self.state.lock().connections.iter().filter(|task| !task.is_finished()).count()
    }

    pub fn close_connections(&self) {
        for task in &self.state.lock().connections {
            task.abort();
        }
    }
}
