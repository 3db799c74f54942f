//! Where a provider sends the browser at the end of a login.

use std::net::{Ipv4Addr, SocketAddr};

use crate::config::Settings;

const CALLBACK_PATH: &str = "/oauth/callback";

/// The callback of the gateway that listens on `address`, as a browser reaches it.
pub fn redirect_uri(settings: &Settings, address: SocketAddr) -> String {
    match &settings.public_url {
        Some(url) => format!("{}{CALLBACK_PATH}", url.as_str().trim_end_matches('/')),
        None => local_redirect_uri(settings, address),
    }
}

/// The callback on loopback, the only place where providers accept plain HTTP. A browser on another
/// machine cannot reach it, so its user has to paste the redirect.
pub fn local_redirect_uri(settings: &Settings, mut address: SocketAddr) -> String {
    if !address.ip().is_loopback() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("{}://{address}{CALLBACK_PATH}", settings.scheme())
}
