//! A client's redirect URI: which are fit, when two are the same, and what a person is told of one.

use url::Url;

use crate::util::{is_loopback, strip_port};

const MAX_SIZE: usize = 512;
/// A browser runs, shows or fetches these itself. Any other scheme belongs to an app (RFC 8252).
const BROWSER_SCHEMES: &str = "about blob chrome content data file filesystem ftp intent jar \
    javascript mailto vbscript view-source ws wss";

pub struct RedirectUri {
    /// As the client wrote it.
    pub text: String,
    pub url: Url,
}

impl RedirectUri {
    /// An error completes the sentence "The redirect URI …".
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.len() > MAX_SIZE {
            return Err("is over 512 bytes");
        }
        // Browsers and parsers disagree on the rest.
        let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
        let url = Url::parse(text).ok().filter(|_| is_plain).ok_or("is not a URL")?;
        if url.fragment().is_some() || url.authority().contains('@') {
            return Err("has a fragment or a user name");
        }
        let uri = Self { text: text.into(), url };
        let scheme = uri.url.scheme();
        let is_plain_http = scheme == "http" && !uri.is_loopback();
        // These hand the rest to a site, as in `some-browser:https://site`.
        let leads_to_site = uri.url.cannot_be_a_base() || scheme.starts_with("web+");
        if is_plain_http
            || leads_to_site
            || BROWSER_SCHEMES.split_whitespace().any(|it| it == scheme)
        {
            return Err("must use https://, http://localhost or an app's own scheme");
        }
        Ok(uri)
    }

    pub fn is_loopback(&self) -> bool {
        self.is_web() && is_loopback(self.url.host_str().unwrap_or_default())
    }

    pub fn is_web(&self) -> bool {
        matches!(self.url.scheme(), "http" | "https")
    }

    /// Letter for letter, except for the port on loopback (RFC 9700, section 2.1).
    pub fn is_registered_as(&self, registered: &str) -> bool {
        if self.text == registered {
            return true;
        }
        self.is_loopback()
            && self.url.scheme() == "http"
            && without_port(&self.text).is_some_and(|own| Some(own) == without_port(registered))
    }

    /// The host, or all of an app's URI. A name is in ASCII, so that it cannot pass for another.
    pub fn destination(&self) -> &str {
        if self.is_web() { self.url.authority() } else { &self.text }
    }

    pub fn with_query(&self, fields: &[(&str, &str)]) -> String {
        let mut url = self.url.clone();
        url.query_pairs_mut().extend_pairs(fields);
        url.into()
    }
}

/// The host of an `http://` URI, and what follows its port.
fn without_port(uri: &str) -> Option<(&str, &str)> {
    let rest = uri.strip_prefix("http://")?;
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    Some((strip_port(authority), path))
}
