//! Limits the addresses that a server's OAuth metadata may send Remora to, against SSRF.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Result, ensure};
use rmcp::transport::auth::OAuthAddressPolicy;
use url::{Origin, Url};

use crate::outbound::resolver::Resolver;

/// Configured origins are trusted. Any other may be no more private than the server's own.
pub struct AddressGuard {
    server: Url,
    trusted: Vec<Origin>,
    resolver: Resolver,
}

impl AddressGuard {
    /// `configured_urls` are those besides `server` that the operator wrote.
    pub fn new<'a>(
        resolver: Resolver,
        server: &Url,
        configured_urls: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        let configured = configured_urls.into_iter().filter_map(|url| Url::parse(url).ok());
        let trusted = configured.map(|url| url.origin()).chain([server.origin()]).collect();
        Self { server: server.clone(), trusted, resolver }
    }

    /// Fails unless Remora may connect to `url`.
    ///
    /// The name could resolve to another address when the connection is made (DNS rebinding). Over
    /// TLS, the certificate of the host that is then reached would not match.
    pub async fn check(&self, url: &Url) -> Result<()> {
        if self.trusted.contains(&url.origin()) {
            return Ok(());
        }
        let origin = url.origin().ascii_serialization();
        ensure!(
            url.scheme() == "https" || (url.scheme() == "http" && self.server.scheme() == "http"),
            "the metadata points to {origin}, which is not an https:// address"
        );
        let policy = self.policy().await;
        for address in self.resolve(url).await {
            ensure!(
                policy.allows_resolved_ip(address),
                "the metadata points to {origin}, an address more private than the server's own"
            );
        }
        Ok(())
    }

    /// Which addresses are allowed, given the one that the server's name resolves to.
    async fn policy(&self) -> OAuthAddressPolicy {
        let mut server = self.server.clone();
        if let Some(address) = self.resolve(&server).await.first() {
            server.set_ip_host(*address).ok();
        }
        let policy = OAuthAddressPolicy::new(&server);
        // A server on this machine may have its provider elsewhere on the local network.
        let is_server_local = policy.allows_resolved_ip(Ipv4Addr::LOCALHOST.into());
        if is_server_local { policy.allowing_private_addresses() } else { policy }
    }

    /// The addresses of the URL's host. Empty for a name that only a proxy can resolve.
    async fn resolve(&self, url: &Url) -> Vec<IpAddr> {
        let addresses = self.resolver.resolve(url.host_str().unwrap_or_default()).await;
        addresses.unwrap_or_default().iter().map(|address| address.ip()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Addresses are only judged here; nothing is dialled.
    #[tokio::test]
    async fn metadata_cannot_point_to_an_address_more_private_than_the_servers() {
        let configured = ["http://10.9.9.9/token".to_owned()];
        for (server, target, allowed) in [
            ("https://192.0.2.1/mcp", "https://192.0.2.2/token", true),
            ("https://192.0.2.1/mcp", "http://192.0.2.2/token", false),
            ("https://192.0.2.1/mcp", "https://10.0.0.1/token", false),
            ("https://192.0.2.1/mcp", "https://localhost/token", false),
            ("https://192.0.2.1/mcp", "https://[::ffff:127.0.0.1]/token", false),
            ("https://192.0.2.1/mcp", "http://10.9.9.9/register", true),
            ("http://10.0.0.1/mcp", "http://10.0.0.2:9000/token", true),
            ("http://10.0.0.1/mcp", "http://127.0.0.1/token", false),
            ("http://10.0.0.1/mcp", "http://169.254.7.7/token", false),
            ("http://localhost/mcp", "http://127.0.0.1:9000/token", true),
            ("http://localhost/mcp", "https://10.0.0.2/token", true),
            ("http://localhost/mcp", "javascript:alert(1)", false),
        ] {
            let guard = AddressGuard::new(Resolver::new(), &server.parse().unwrap(), &configured);
            let verdict = guard.check(&target.parse().unwrap()).await;
            assert_eq!(verdict.is_ok(), allowed, "{server} to {target}");
        }
    }
}
