//! The client's address, when proxies stand between it and the gateway.

use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;
use ipnet::IpNet;

/// The nearest hop that is not a trusted proxy. `peer` is the other end of the TCP connection.
///
/// Each proxy appends the address that it saw to `X-Forwarded-For`, so the header is read from its
/// end. What stands before the first untrusted hop could be made up, and is ignored. An address
/// from the header has port 0.
pub fn client_address(
    trusted_proxies: &[IpNet],
    headers: &HeaderMap,
    peer: SocketAddr,
) -> SocketAddr {
    let is_trusted = |address: IpAddr| {
        trusted_proxies.iter().any(|network| network.contains(&address.to_canonical()))
    };
    if !is_trusted(peer.ip()) {
        return peer;
    }
    let values = headers.get_all("x-forwarded-for").iter().rev();
    let hops = values.flat_map(|value| value.to_str().unwrap_or_default().rsplit(','));
    let mut client = peer;
    for hop in hops {
        let Ok(address) = hop.trim().parse() else { break };
        client = SocketAddr::new(address, 0);
        if !is_trusted(address) {
            break;
        }
    }
    client
}
