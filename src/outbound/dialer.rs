//! Opens a TCP connection to whichever of a host's addresses answers first (RFC 8305).
//!
//! hyper-util's connector races only the two families, and tries each one's addresses in turn.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use http::Uri;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::sleep;
use tokio_util::either::Either;
use tower_service::Service;

use super::failure::BoxError;
use super::resolver::Resolver;
use super::room::{NoConnection, Sockets};
use super::stream::Stream;
use super::uri::port_of;
use crate::capacity::Charge;

/// How long an address is tried alone, before the next is tried beside it.
const ATTEMPT_DELAY: Duration = Duration::from_millis(100);
/// How long a connection is silent before TCP probes it.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

/// It is a `Service` for the sake of hyper-util's tunnel.
#[derive(Clone)]
pub struct Dialer {
    pub resolver: Resolver,
    pub sockets: Arc<Sockets>,
    /// The origin whose share the sockets count against, even if they lead to its proxy.
    pub target: Uri,
}

impl Dialer {
    pub async fn dial(self, to: Uri) -> Result<Stream, BoxError> {
        let mut addresses = self.resolver.resolve(to.host().unwrap_or_default()).await?;
        for address in &mut addresses {
            address.set_port(port_of(&to));
        }
        let (tcp, charge) = self.race(addresses).await?;
        Ok(Stream::new(Either::Left(tcp), charge))
    }

    /// Starts the next attempt whenever one fails, or none has succeeded for a moment.
    pub async fn race(&self, addresses: Vec<SocketAddr>) -> Result<(TcpStream, Charge), BoxError> {
        let mut untried = alternate_families(addresses).into_iter();
        let mut attempts = FuturesUnordered::new();
        let mut failure = None;
        loop {
            if let Some(address) = untried.next() {
                attempts.push(self.attempt(address));
            }
            let ended = tokio::select! {
                biased;
                ended = attempts.next() => ended,
                () = sleep(ATTEMPT_DELAY), if untried.len() > 0 => continue,
            };
            match ended {
                Some(Ok(stream)) => return Ok(stream),
                // The first error is reported, unless an address could not even be tried.
                Some(Err(error)) if failure.is_none() || error.is::<NoConnection>() => {
                    failure = Some(error);
                }
                Some(Err(_)) => {}
                None => return Err(failure.unwrap_or_else(|| "its name has no address".into())),
            }
        }
    }

    async fn attempt(&self, address: SocketAddr) -> Result<(TcpStream, Charge), BoxError> {
        let charge = self.sockets.charge_socket(&self.target).await?;
        let tcp = TcpStream::connect(address).await?;
        // These fail only on a socket that has broken already, which its first use reports.
        tcp.set_nodelay(true).ok();
        SockRef::from(&tcp).set_tcp_keepalive(&TcpKeepalive::new().with_time(TCP_KEEPALIVE)).ok();
        Ok((tcp, charge))
    }
}

/// Keeps the order within each family, so that a family that is not routed costs one delay.
fn alternate_families(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let prefers_ipv6 = addresses.first().is_some_and(SocketAddr::is_ipv6);
    let (preferred, others): (Vec<_>, Vec<_>) =
        addresses.into_iter().partition(|address| address.is_ipv6() == prefers_ipv6);
    let mut others = others.into_iter();
    let mut alternating = Vec::new();
    for address in preferred {
        alternating.push(address);
        alternating.extend(others.next());
    }
    alternating.extend(others);
    alternating
}

impl Service<Uri> for Dialer {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, to: Uri) -> Self::Future {
        Box::pin(self.clone().dial(to))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn families_take_turns_starting_with_the_resolvers_first() {
        let parse = |list: &str| -> Vec<SocketAddr> {
            list.split(' ').map(|ip| SocketAddr::new(ip.parse().unwrap(), 0)).collect()
        };
        for (found, tried) in [
            ("::1 ::2 ::3 127.0.0.1", "::1 127.0.0.1 ::2 ::3"),
            ("127.0.0.1 ::1 ::2 127.0.0.2 ::3", "127.0.0.1 ::1 127.0.0.2 ::2 ::3"),
        ] {
            assert_eq!(alternate_families(parse(found)), parse(tried));
        }
    }
}
