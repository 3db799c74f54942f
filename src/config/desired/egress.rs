//! A container's `egress`: the hosts and ports that it may reach.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::sync::Arc;

const DEFAULT_PORTS: [u16; 2] = [80, 443];

/// What a container connects to. A name is in lower case.
#[derive(Clone, Debug, PartialEq)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
    /// An IPv6 address may be in brackets. One that wraps an IPv4 address counts as that.
    pub fn new(text: &str) -> Self {
        match text.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => Self::Address(address.to_canonical()),
            Err(_) => Self::Name(text.trim_end_matches('.').to_ascii_lowercase()),
        }
    }
}

/// As it stands before `:PORT`.
impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(formatter),
            Self::Address(IpAddr::V4(address)) => address.fmt(formatter),
            Self::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Hosts {
    Any,
    /// The names that end in this, which starts with a dot.
    Below(String),
    One(Host),
}

#[derive(Clone, Debug, PartialEq)]
pub struct EgressEntry {
    hosts: Hosts,
    port: Option<u16>,
}

impl EgressEntry {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        if text.contains("://") {
            return Err(
                "`egress` takes no URL; write its host, and `:PORT` unless that is 80 or 443",
            );
        }
        if text.contains('/') {
            return Err("`egress` takes no path and no range of addresses; write one host");
        }
        let is_bare_address = matches!(Host::new(text), Host::Address(_));
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !is_bare_address => {
                let port = port.parse::<NonZeroU16>().or(Err("a port is a number from 1 to 65535"));
                (host, Some(port?.get()))
            }
            _ => (text, None),
        };
        let hosts = match (host.strip_prefix("*."), Host::new(host)) {
            _ if host == "*" => Hosts::Any,
            (Some(domain), _) => Hosts::Below(format!(".{}", ascii_name(domain)?)),
            (None, Host::Name(_)) => Hosts::One(Host::Name(ascii_name(host)?)),
            (None, address) => Hosts::One(address),
        };
        Ok(Self { hosts, port })
    }

    /// `None` for a wildcard.
    pub fn host(&self) -> Option<&Host> {
        match &self.hosts {
            Hosts::One(host) => Some(host),
            Hosts::Any | Hosts::Below(_) => None,
        }
    }

    fn has_port(&self, port: u16) -> bool {
        match self.port {
            Some(own) => own == port,
            None => self.hosts == Hosts::Any || DEFAULT_PORTS.contains(&port),
        }
    }

    fn has_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::Any, _) => true,
            (Hosts::Below(suffix), Host::Name(name)) => name.ends_with(suffix),
            (Hosts::Below(_), Host::Address(_)) => false,
            (Hosts::One(own), _) => own == host,
        }
    }
}

/// The name as a resolver asks for it: in lower case, and in Punycode if it is international.
fn ascii_name(text: &str) -> Result<String, &'static str> {
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    match url::Host::parse(text.trim_end_matches('.')) {
        Ok(url::Host::Domain(name)) if name.split('.').all(is_label) => Ok(name),
        _ => Err("an entry of `egress` is `HOST`, `*.DOMAIN`, an IP address or `*`, with an \
                  optional `:PORT`"),
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EgressList(pub Arc<[EgressEntry]>);

impl EgressList {
    pub fn allows(&self, host: &Host, port: u16) -> bool {
        self.0.iter().any(|entry| entry.has_port(port) && entry.has_host(host))
    }

    /// Whether an entry that is no wildcard allows it.
    pub fn names_in_full(&self, host: &Host, port: u16) -> bool {
        self.0.iter().any(|entry| entry.has_port(port) && entry.host() == Some(host))
    }

    /// The ports of the entries that name `host` in full.
    pub fn ports_of(&self, host: &Host) -> Vec<u16> {
        let entries = self.0.iter().filter(|entry| entry.host() == Some(host));
        entries
            .flat_map(|entry| entry.port.map_or(DEFAULT_PORTS.into(), |port| vec![port]))
            .collect()
    }
}

/// The entries stay out of the fingerprint, because they change with no restart.
impl Hash for EgressList {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_allows_what_it_names_and_nothing_beside() {
        for (entry, allowed, refused) in [
            ("Example.com.", "example.com:80 EXAMPLE.com.:443", "example.com:81 a.example.com:80"),
            ("example.com:993", "example.com:993", "example.com:443"),
            ("*.example.com", "a.example.com:80 a.b.example.com:443", "example.com:80"),
            ("*.example.com:22", "a.example.com:22", "aexample.com:22 a.example.com:443"),
            ("bücher.example", "xn--bcher-kva.example:443", "bucher.example:443"),
            ("10.0.0.1:5", "10.0.0.1:5 [::ffff:10.0.0.1]:5", "10.0.0.2:5 10.0.0.1:80"),
            ("fd00::1:80", "[fd00::1:80]:443", "[fd00::1]:80"),
            ("[fd00::1]:81", "[fd00::1]:81", "[fd00::1]:80"),
            ("*:22", "a:22 10.0.0.1:22", "a:80"),
            ("*", "a:1 10.0.0.1:65535", ""),
        ] {
            let list = EgressList([EgressEntry::parse(entry).unwrap()].into());
            for (targets, expected) in [(allowed, true), (refused, false)] {
                for (host, port) in targets.split(' ').filter_map(|it| it.rsplit_once(':')) {
                    let is_allowed = list.allows(&Host::new(host), port.parse().unwrap());
                    assert_eq!(is_allowed, expected, "{entry} for {host}:{port}");
                }
            }
        }
    }

    #[test]
    fn anything_else_is_no_entry() {
        let entries = "|a:|a:0|a:65536|a:x|:80|*.|**|a*.b|a.*|*.*.b|a..b|a b|10.0.0|10.0.0.0/8|\
                       *.10.0.0.1|https://a|a/b|u@a|a:1:2";
        for entry in entries.split('|') {
            assert!(EgressEntry::parse(entry).is_err(), "{entry}");
        }
    }
}
