//! The least that a gateway on hyper can do: read a request whole, pass it on, and do the same with
//! its answer. `bench-bare PORT UPSTREAM_PORT` shows how much of nginx's rate is left to spend.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};

type Whole = Full<Bytes>;

struct Upstream {
    address: String,
    idle: Mutex<Vec<SendRequest<Whole>>>,
}

impl Upstream {
    async fn connect(&self) -> Result<SendRequest<Whole>> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }

    async fn pass_on(&self, request: Request<Incoming>) -> Result<Response<Whole>> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, Full::new(body.collect().await?.to_bytes()));
        let idle = self.idle.lock().pop();
        let mut sender = match idle {
            Some(sender) => sender,
            None => self.connect().await?,
        };
        sender.ready().await?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        self.idle.lock().push(sender);
        Ok(Response::from_parts(head, Full::new(body)))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, port, behind] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: bench-bare PORT UPSTREAM_PORT");
    };
    let upstream =
        Arc::new(Upstream { address: format!("127.0.0.1:{behind}"), idle: Mutex::default() });
    let listener = TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    loop {
        let (stream, upstream) = (listener.accept().await?.0, upstream.clone());
        stream.set_nodelay(true)?;
        tokio::spawn(async move {
            let service = service_fn(|request| upstream.pass_on(request));
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await
        });
    }
}
