//! One container's way out: deciding on each of its connections, dialling, and carrying it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::Response;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::decision::{Cause, Destination};
use super::hello::{HelloReader, Opening};
use super::own_listener::is_own_listener;
use super::servers::ServerEgress;
use super::stream::Stream;
use super::wire::{CHUNK_SIZE, STREAM_WINDOW};
use crate::capacity::Charge;
use crate::config::{EgressList, Host};
use crate::secret::Redactor;

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// What a connection may hold: a window towards the host, and a chunk from it.
const MEMORY_PER_CONNECTION: usize = (STREAM_WINDOW + CHUNK_SIZE) as usize;

pub struct Route {
    pub egress: Arc<ServerEgress>,
    pub extra_hosts: Vec<(Host, IpAddr)>,
    /// Where the engine publishes the ports of Remora's own container.
    pub published_addresses: Vec<SocketAddr>,
    /// For the server's secrets in lower case, since it may put one into a name.
    pub redactor: Redactor,
}

enum Failure {
    Refused(Cause),
    Unreachable(String),
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self::Refused(cause)
    }
}

/// A connection that has been allowed, and made.
struct Dialled {
    tcp: TcpStream,
    address: IpAddr,
    charges: [Charge; 2],
}

impl Route {
    /// Returning without an answer resets the stream, and with it the container's connection.
    pub(super) async fn serve(
        &self,
        host: &str,
        port: u16,
        receive: RecvStream,
        mut respond: SendResponse<Bytes>,
    ) {
        let destination = Destination { host: Host::new(host), port };
        let Dialled { tcp, address, charges: _charges } = match self.dial(&destination).await {
            Ok(dialled) => dialled,
            Err(Failure::Refused(cause)) => return self.refuse(&destination.host, port, cause),
            Err(Failure::Unreachable(why)) => {
                let host = self.without_secrets(&destination.host);
                return self.egress.warn(&format!("it cannot reach {host}:{port}: {why}"));
            }
        };
        let mut lists = self.egress.list.subscribe();
        let revoked = lists.wait_for(|list| self.check(list, &destination, address).is_err());
        let Ok(send) = respond.send_response(Response::new(()), false) else { return };
        let mut hello = Some(HelloReader::default());
        let inspect = |chunk| self.hold_until_hello(&mut hello, chunk, &destination);
        tokio::select! {
            biased;
            _ = revoked => {}
            _ = Stream { send, receive }.carry_tcp(tcp, inspect) => {}
        }
    }

    /// Looks the name up once, and only if it is listed, so that a refused one reaches no resolver.
    async fn dial(&self, destination: &Destination) -> Result<Dialled, Failure> {
        let egress = &self.egress;
        destination.check_listed(&egress.list.borrow())?;
        let no_memory = |_| Failure::Unreachable("its connections fill `limits.memory`".into());
        let memory = egress.memory.charge(MEMORY_PER_CONNECTION).map_err(no_memory)?;
        let addresses = self.allowed_addresses(destination, self.resolve(destination).await?)?;
        let dialling = timeout(DIAL_TIMEOUT, egress.outbound.dial_for(&egress.server, addresses));
        let (tcp, socket) = dialling.await.map_err(unreachable)?.map_err(unreachable)?;
        let address = tcp.peer_addr().map_err(unreachable)?.ip();
        Ok(Dialled { tcp, address, charges: [memory, socket] })
    }

    async fn resolve(&self, destination: &Destination) -> Result<Vec<SocketAddr>, Failure> {
        let Destination { host, port } = destination;
        let fixed = self.extra_hosts.iter().filter(|(name, _)| name == host);
        let mut addresses: Vec<_> = fixed.map(|(_, ip)| SocketAddr::new(*ip, 0)).collect();
        if addresses.is_empty() {
            let _turn = self.egress.lookups.acquire().await;
            addresses =
                self.egress.resolver.resolve(&host.to_string()).await.map_err(unreachable)?;
        }
        for address in &mut addresses {
            address.set_ip(address.ip().to_canonical());
            address.set_port(*port);
        }
        Ok(addresses)
    }

    /// If none is allowed, the error is the first one's.
    fn allowed_addresses(
        &self,
        destination: &Destination,
        addresses: Vec<SocketAddr>,
    ) -> Result<Vec<SocketAddr>, Cause> {
        let list = self.egress.list.borrow().clone();
        let mut allowed = Vec::new();
        let mut refusal = None;
        for address in addresses {
            if is_own_listener(address) || self.published_addresses.contains(&address) {
                return Err(Cause::OwnListener);
            }
            match self.check(&list, destination, address.ip()) {
                Ok(()) => allowed.push(address),
                Err(cause) => refusal = refusal.or(Some(cause)),
            }
        }
        match refusal {
            Some(cause) if allowed.is_empty() => Err(cause),
            _ => Ok(allowed),
        }
    }

    fn check(&self, list: &EgressList, to: &Destination, address: IpAddr) -> Result<(), Cause> {
        // The file itself has chosen the address of an extra host.
        if self.extra_hosts.iter().any(|(name, _)| *name == to.host) {
            to.check_listed(list)
        } else {
            to.check_address(list, address)
        }
    }

    /// Returns what may be sent now. `reader` is `None` once the connection's opening has passed.
    fn hold_until_hello(
        &self,
        reader: &mut Option<HelloReader>,
        chunk: Bytes,
        destination: &Destination,
    ) -> io::Result<Bytes> {
        let Some(opening) = reader.as_mut().map(|reader| reader.read(&chunk)) else {
            return Ok(chunk);
        };
        let is_accepted = |name: &str| {
            destination.accepts_hello_for(&self.egress.list.borrow(), &Host::new(name))
        };
        let (host, cause) = match opening {
            Opening::Incomplete => return Ok(Bytes::new()),
            Opening::Unreadable => (destination.host.clone(), Cause::UnreadableHello),
            Opening::HelloFor(name) if !is_accepted(&name) => {
                let is_by_address = matches!(destination.host, Host::Address(_));
                let cause = if is_by_address { Cause::NotListed } else { Cause::HelloOnOtherHost };
                (Host::new(&name), cause)
            }
            Opening::HelloFor(_) | Opening::Nameless => {
                return Ok(reader.take().unwrap_or_default().into_held());
            }
        };
        self.refuse(&host, destination.port, cause);
        Err(io::ErrorKind::PermissionDenied.into())
    }

    fn refuse(&self, host: &Host, port: u16, cause: Cause) {
        self.egress.refuse(Destination { host: self.without_secrets(host), port }, cause);
    }

    fn without_secrets(&self, host: &Host) -> Host {
        Host::new(&self.redactor.redact(&host.to_string()))
    }
}

fn unreachable(error: impl ToString) -> Failure {
    Failure::Unreachable(error.to_string())
}
