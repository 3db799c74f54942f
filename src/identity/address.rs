//! Where a request came from, when proxies stand in between.

use std::net::{IpAddr, Ipv6Addr};

use http::HeaderMap;

pub fn is_forwarded(headers: &HeaderMap) -> bool {
    const MARKS: [&str; 6] =
        ["forwarded", "via", "x-real-ip", "cf-connecting-ip", "true-client-ip", "x-client-ip"];
    headers
        .keys()
        .any(|name| name.as_str().starts_with("x-forwarded-") || MARKS.contains(&name.as_str()))
}

/// One IPv6 client usually has a whole /64.
pub fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
