//! What authentication needs to know about where a request came from.

use std::net::{IpAddr, Ipv6Addr};

use http::HeaderMap;

/// Headers that proxies add, besides `X-Forwarded-*`.
const PROXY_HEADERS: [&str; 6] =
    ["forwarded", "via", "x-real-ip", "cf-connecting-ip", "true-client-ip", "x-client-ip"];

/// Whether a request came through a proxy, and so may be from anywhere even if it came on loopback.
pub fn is_forwarded(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| {
        name.as_str().starts_with("x-forwarded-") || PROXY_HEADERS.contains(&name.as_str())
    })
}

/// What wrong guesses are counted under. For IPv6 it is the /64, which one client usually has.
pub fn throttling_key(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
