//! Whether a list lets a container reach an address, and if not, why. No I/O.

use std::net::IpAddr;

use crate::config::{EgressList, Host};
use crate::outbound::is_public;

/// Where a container connects to.
#[derive(Clone, PartialEq)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

/// Why a connection is refused.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    NotListed,
    /// Only a wildcard allows the host, which has this private address.
    Private(IpAddr),
    /// The host has this loopback or link-local address, which is not listed.
    Local(IpAddr),
    OwnListener,
    /// A TLS hello names the host, on a connection to another.
    HelloOnOtherHost,
    UnreadableHello,
}

impl Destination {
    pub fn check_listed(&self, list: &EgressList) -> Result<(), Cause> {
        if list.allows(&self.host, self.port) { Ok(()) } else { Err(Cause::NotListed) }
    }

    /// For an address that DNS or the container has chosen. Whoever owns a name can point it anywhere.
    pub fn check_address(&self, list: &EgressList, address: IpAddr) -> Result<(), Cause> {
        self.check_listed(list)?;
        if is_public(address) || list.names_in_full(&Host::Address(address), self.port) {
            Ok(())
        } else if is_local(address) {
            Err(Cause::Local(address))
        } else if list.names_in_full(&self.host, self.port) {
            Ok(())
        } else {
            Err(Cause::Private(address))
        }
    }

    /// Whether a TLS hello for `name` may be sent there. One address can serve many names.
    pub fn accepts_hello_for(&self, list: &EgressList, name: &Host) -> bool {
        match self.host {
            Host::Name(_) => self.host == *name,
            Host::Address(_) => list.allows(name, self.port),
        }
    }
}

/// Remora's own machine, or its link, where clouds serve their credentials.
fn is_local(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    is_link_local || address.is_loopback() || address.is_unspecified()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::EgressEntry;

    /// Addresses are only judged here; nothing is dialled.
    #[test]
    fn the_nearer_an_address_the_more_exactly_it_must_be_listed() {
        let public = "93.184.216.34 2606:2800:220:1::1";
        let private = "10.1.1.1 172.17.0.1 192.168.1.1 100.64.0.1 fd00::1 64:ff9b::7f00:1";
        let local = "127.0.0.1 127.9.9.9 0.0.0.0 169.254.1.1 ::1 :: fe80::1";
        let destination = Destination { host: Host::new("a.example.com"), port: 443 };
        for (addresses, expected) in [
            (public, [true, true, true, true, false]),
            (private, [false, false, true, true, false]),
            (local, [false, false, false, true, false]),
        ] {
            for address in addresses.split(' ') {
                let with_address = format!("* {address}");
                let lists = ["*", "*.example.com", "a.example.com", &with_address, address];
                let allowed = lists.map(|entries| {
                    let entries = entries.split(' ').map(|it| EgressEntry::parse(it).unwrap());
                    let list = EgressList(entries.collect());
                    destination.check_address(&list, address.parse().unwrap()).is_ok()
                });
                assert_eq!(allowed, expected, "{address}");
            }
        }
    }
}
