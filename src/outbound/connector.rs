//! Opens connections: TCP, then a proxy's tunnel if there is one, then TLS for `https://`.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use http::uri::Scheme;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy;
use rustls::ClientConfig;
use tokio_util::either::Either;
use tower_service::Service;

use super::dialer::Dialer;
use super::failure::{BoxError, ConnectTimeout};
use super::proxy::{Proxies, needs_tunnel};
use super::resolver::Resolver;
use super::room::Sockets;
use super::stream::Stream;
use super::tunnel::Tunnel;
use super::uri::port_of;
use super::version::HttpVersion;
use crate::capacity::Capacity;

/// For the name lookup, TCP, the proxy and TLS together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// What all connectors share. Clones share everything.
#[derive(Clone)]
pub struct Network {
    pub proxies: Arc<Proxies>,
    pub resolver: Resolver,
    pub sockets: Arc<Sockets>,
    /// If there is one, every connection goes through it, whatever its target.
    pub tunnel: Option<Tunnel>,
}

impl Network {
    /// The proxy variables are read once, here.
    pub fn new(capacity: &Capacity) -> Self {
        Self {
            proxies: Arc::new(Proxies::from_env()),
            resolver: Resolver::new(),
            sockets: Arc::new(Sockets::new(capacity)),
            tunnel: None,
        }
    }
}

/// Connects to any origin with one TLS configuration. It is a `Service` for hyper-util's sake.
#[derive(Clone)]
pub struct Connector(Arc<HttpsConnector<TcpConnector>>);

impl Connector {
    pub fn new(tls: ClientConfig, network: Network, version: HttpVersion) -> Self {
        let tcp = TcpConnector { network, version };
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
                Err(_) => Err(ConnectTimeout(CONNECT_TIMEOUT).into()),
            }
        })
    }
}

/// The layer below TLS: a TCP stream to the target, directly or through a proxy.
#[derive(Clone)]
struct TcpConnector {
    network: Network,
    version: HttpVersion,
}

impl TcpConnector {
    async fn connect(self, mut target: Uri) -> Result<Stream, BoxError> {
        // `Pool` logs its own connections by name, but does not see the ones for HTTP/2. The
        // target is left out, because it may be a secret.
        if self.version == HttpVersion::Http2 {
            tracing::debug!("opening an HTTP/2 connection");
        }
        let Network { proxies, resolver, sockets, tunnel } = self.network;
        if let Some(tunnel) = tunnel {
            let charge = sockets.charge_socket_pair(&target).await?;
            return Ok(Stream::new(Either::Right(tunnel.connect().await?), charge));
        }
        let mut dialer = Dialer { resolver, sockets, target: target.clone() };
        let Some(proxy) = proxies.find(&target) else { return dialer.dial(target).await };
        if proxy.uri().scheme() != Some(&Scheme::HTTP) {
            return Err("only http:// proxies are supported; change it or set NO_PROXY".into());
        }
        if dialer.resolver.is_public_only {
            // The proxy is the operator's own. It gets the address that was checked, and not the name,
            // which it could resolve to another.
            let addresses = dialer.resolver.resolve(target.host().unwrap_or_default()).await?;
            let mut address = *addresses.first().ok_or("its name has no address")?;
            address.set_port(port_of(&target));
            target = format!("https://{address}").parse()?;
            dialer.resolver = dialer.resolver.unrestricted();
        }
        if !needs_tunnel(&target, self.version) {
            let stream = dialer.dial(proxy.uri().clone()).await?;
            return Ok(Stream { is_forwarded: true, ..stream });
        }
        let mut tunnel = proxy::Tunnel::new(proxy.uri().clone(), dialer);
        if let Some(authorization) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        Ok(tunnel.call(target).await?)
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
