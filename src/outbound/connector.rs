//! Opens connections: TCP, then a proxy's tunnel if there is one, then TLS for `https://`.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use http::uri::Scheme;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use rustls::ClientConfig;
use tower_service::Service;

use super::proxy::{Proxies, needs_tunnel};
use super::stream::Stream;
use super::version::HttpVersion;

/// For the name lookup, TCP, the proxy and TLS together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection is silent before TCP probes it.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Connects to any origin with one TLS configuration. It is a `Service` for hyper-util's sake.
#[derive(Clone)]
pub struct Connector(Arc<HttpsConnector<TcpConnector>>);

impl Connector {
    pub fn new(tls: ClientConfig, proxies: Arc<Proxies>, version: HttpVersion) -> Self {
        let mut direct = HttpConnector::new();
        // It is given `https://` URIs too, and TLS is added on top.
        direct.enforce_http(false);
        direct.set_nodelay(true);
        direct.set_keepalive(Some(TCP_KEEPALIVE));
        let tcp = TcpConnector { direct, proxies, version };
        Self(Arc::new(HttpsConnector::from((tcp, tls))))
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
            match tokio::time::timeout(CONNECT_TIMEOUT, connecting).await {
                Ok(connected) => connected,
                Err(_) => Err(format!("no connection within {CONNECT_TIMEOUT:?}").into()),
            }
        })
    }
}

/// The layer below TLS: a TCP stream to the target, directly or through a proxy.
#[derive(Clone)]
struct TcpConnector {
    direct: HttpConnector,
    proxies: Arc<Proxies>,
    version: HttpVersion,
}

impl TcpConnector {
    async fn connect(mut self, target: Uri) -> Result<Stream, BoxError> {
        // `Pool` logs its own connections by name, but does not see the ones for HTTP/2. The
        // target is left out, because it may be a secret.
        if self.version == HttpVersion::Http2 {
            tracing::debug!("opening an HTTP/2 connection");
        }
        let Some(proxy) = self.proxies.find(&target) else {
            let io = self.direct.call(target).await?;
            return Ok(Stream { io, is_forwarded: false });
        };
        if proxy.uri().scheme() != Some(&Scheme::HTTP) {
            return Err("only http:// proxies are supported; change it or set NO_PROXY".into());
        }
        if !needs_tunnel(&target, self.version) {
            let io = self.direct.call(proxy.uri().clone()).await?;
            return Ok(Stream { io, is_forwarded: true });
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), self.direct);
        if let Some(authorization) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        let io = tunnel.call(target).await?;
        Ok(Stream { io, is_forwarded: false })
    }
}

impl Service<Uri> for TcpConnector {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        Box::pin(self.clone().connect(target))
    }
}
