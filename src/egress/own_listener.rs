//! Remora's own listener, which no container may reach: a caller from this machine may need no key.

use std::net::{SocketAddr, UdpSocket};
use std::sync::OnceLock;

static LISTENER: OnceLock<SocketAddr> = OnceLock::new();

/// Call it before any server is started.
pub fn set_own_listener(address: SocketAddr) {
    LISTENER.get_or_init(|| address);
}

pub fn is_own_listener(target: SocketAddr) -> bool {
    let Some(listener) = LISTENER.get().filter(|listener| listener.port() == target.port()) else {
        return false;
    };
    if !listener.ip().is_unspecified() {
        return target.ip() == listener.ip().to_canonical() || target.ip().is_unspecified();
    }
    // Only an address of this machine can be bound.
    let mut any_port = target;
    any_port.set_port(0);
    match UdpSocket::bind(any_port) {
        Ok(_) => true,
        Err(error) => error.kind() != std::io::ErrorKind::AddrNotAvailable,
    }
}
