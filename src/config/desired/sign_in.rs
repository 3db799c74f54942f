//! How people sign in: to Remora's own OAuth server, and through an identity provider.

use std::time::Duration;

use serde_json::json;
use url::Url;

use crate::policy::Pattern;
use crate::secret::{Secret, hash_key};
use crate::util::is_loopback;

pub struct OAuthServer {
    /// `None` allows any address that is fit for a redirect.
    pub allowed_redirects: Option<Vec<RedirectPattern>>,
    /// `HOST:PORT`s whose clients' documents are fetched although their address is private.
    pub private_hosts: Vec<String>,
    pub sign_in_lifetime: Duration,
}

impl OAuthServer {
    pub fn allows_redirect(&self, uri: &Url) -> bool {
        self.allowed_redirects.as_ref().is_none_or(|all| all.iter().any(|it| it.matches(uri)))
    }
}

/// An entry of `allowed_redirects`. Its parts are matched one by one, so that a `*` in the host
/// cannot reach into the path.
pub struct RedirectPattern {
    scheme: String,
    host: Pattern,
    /// `None` for any.
    port: Option<Option<u16>>,
    path: Pattern,
}

impl RedirectPattern {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const MALFORMED: &str = "a redirect is a URL, such as https://claude.ai/api/mcp/*";
        let has_any_port = text.contains(":*");
        let url = Url::parse(&text.replacen(":*", "", 1)).map_err(|_| MALFORMED)?;
        if url.query().is_some() || url.fragment().is_some() || url.authority().contains('@') {
            return Err("a redirect here has no query, fragment or user name");
        }
        let host = url.host_str().unwrap_or_default();
        if url.scheme() == "http" && !is_loopback(host) {
            return Err("only a redirect to localhost or 127.0.0.1 may start with http://");
        }
        // A program on the person's own machine listens on whichever port is free.
        let port = if has_any_port || is_loopback(host) { None } else { Some(url.port()) };
        let has_path = url.path().len() > 1;
        let path = Pattern::new(if has_path { url.path() } else { "*" });
        Ok(Self { scheme: url.scheme().into(), host: Pattern::new(host), port, path })
    }

    fn matches(&self, uri: &Url) -> bool {
        uri.scheme() == self.scheme
            && self.host.matches(uri.host_str().unwrap_or_default())
            && self.port.is_none_or(|port| port == uri.port())
            && self.path.matches(uri.path())
    }
}

#[derive(Clone, PartialEq)]
pub struct Oidc {
    pub issuer: String,
    /// `None` if the provider's own tokens are not accepted.
    pub audience: Option<String>,
    pub user_claim: String,
    pub roles_claim: Option<String>,
    pub scopes: Vec<String>,
}

impl Oidc {
    /// Changes with the settings that say which user a person is, and so ends their sign-ins.
    pub fn identity_digest(&self) -> String {
        hash_key(&json!([self.issuer, self.user_claim, self.roles_claim]).to_string())
    }
}

/// What Remora is known as at the provider.
#[derive(Clone, PartialEq)]
pub struct OidcClient {
    pub id: String,
    pub secret: Option<Secret>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stays_within_its_part_of_a_redirect() {
        for (pattern, uri, is_allowed) in [
            ("https://a.example/cb", "https://a.example/cb?x=1", true),
            ("https://a.example/cb", "https://a.example/cb/more", false),
            ("https://a.example/cb", "https://a.example:8443/cb", false),
            ("https://a.example", "https://a.example/any/path", true),
            ("https://a.example", "https://a.example.b.example/", false),
            ("https://a.example/cb/*", "https://a.example/cb/../other", false),
            ("https://*.a.example/*", "https://x.a.example/cb", true),
            ("https://*.a.example/*", "https://b.example/.a.example/cb", false),
            ("https://a.example:*", "https://a.example:8443/cb", true),
            ("http://localhost/cb", "http://localhost:4711/cb", true),
            ("http://127.0.0.1:*/*", "http://127.0.0.1:4711/cb", true),
            ("http://localhost", "https://localhost/", false),
            ("cursor://*", "cursor://anysphere.cursor-mcp/oauth/callback", true),
            ("com.example.app:/cb", "com.example.app:/cb", true),
        ] {
            let matches = RedirectPattern::parse(pattern).unwrap().matches(&uri.parse().unwrap());
            assert_eq!(matches, is_allowed, "{pattern} on {uri}");
        }
    }
}
