//! Opens connections: TCP, perhaps through a proxy, perhaps with TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::uri::Scheme;
use http::{HeaderValue, Uri};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower_service::Service;

use super::Version;
use crate::util::{is_loopback, poll_write_joined};

/// For the name look-up, TCP, the proxy and TLS together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(30);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`.
pub struct Proxies(Matcher);

impl Proxies {
    pub fn from_env() -> Self {
        Self(Matcher::from_env())
    }

    /// A proxy's loopback is not ours, so loopback is always reached directly.
    fn find(&self, target: &Uri) -> Option<Intercept> {
        let is_here = |host: &str| is_loopback(host) || host.ends_with(".localhost");
        if is_here(target.host()?) { None } else { self.0.intercept(target) }
    }

    /// The `Proxy-Authorization` that requests themselves must carry. A tunnel has its own.
    pub fn authorization(&self, target: &Uri, version: Version) -> Option<HeaderValue> {
        self.find(target).filter(|_| !needs_tunnel(target, version))?.basic_auth().cloned()
    }
}

fn needs_tunnel(target: &Uri, version: Version) -> bool {
    version == Version::Http2 || target.scheme() == Some(&Scheme::HTTPS)
}

#[derive(Clone)]
pub struct Connector(Arc<HttpsConnector<Dialer>>);

impl Connector {
    pub fn new(tls: ClientConfig, proxies: Arc<Proxies>, version: Version) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        Self(Arc::new(HttpsConnector::from((Dialer { tcp, proxies, version }, tls))))
    }
}

impl Service<Uri> for Connector {
    type Response = MaybeHttpsStream<Stream>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        let connecting = HttpsConnector::clone(&self.0).call(target);
        Box::pin(async move {
            let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
            connected.map_err(|_| format!("no connection within {CONNECT_TIMEOUT:?}"))?
        })
    }
}

#[derive(Clone)]
struct Dialer {
    tcp: HttpConnector,
    proxies: Arc<Proxies>,
    version: Version,
}

impl Dialer {
    async fn dial(mut self, target: Uri) -> Result<Stream, BoxError> {
        let Some(proxy) = self.proxies.find(&target) else {
            return Ok(Stream { io: self.tcp.call(target).await?, forwarded: false });
        };
        if proxy.uri().scheme() != Some(&Scheme::HTTP) {
            return Err("only http:// proxies are supported; change it or set NO_PROXY".into());
        }
        if !needs_tunnel(&target, self.version) {
            return Ok(Stream { io: self.tcp.call(proxy.uri().clone()).await?, forwarded: true });
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), self.tcp);
        if let Some(authorization) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        Ok(Stream { io: tunnel.call(target).await?, forwarded: false })
    }
}

impl Service<Uri> for Dialer {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        Box::pin(self.clone().dial(target))
    }
}

/// A TCP stream that can tell hyper to write whole URLs, as a forwarding proxy needs.
pub struct Stream {
    io: TokioIo<TcpStream>,
    forwarded: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.forwarded)
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        poll_write_joined(self.io.inner_mut(), cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
