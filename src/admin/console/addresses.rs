//! Taking addresses out of errors, since only an admin is told where the servers are.

use std::net::{IpAddr, SocketAddr};

use super::context::RequestContext;
use crate::http::{base_url, request_base_url};

const HIDDEN: &str = "[address]";
/// After these words, rustls lists the host and the names in its certificate.
const WRONG_CERTIFICATE: &str = "certificate not valid for name";

impl RequestContext<'_> {
    /// An error's text as the signed-in user may read it. Links to the gateway itself stay.
    pub fn shown_error(&self, error: &str) -> String {
        if self.actor.is_admin {
            return error.into();
        }
        let settings = &self.table.desired.settings;
        let own_urls = [
            base_url(settings, self.admin.listen_address),
            request_base_url(settings, self.headers),
        ];
        hide_addresses(error, &own_urls)
    }
}

/// Replaces each URL that is not under one of `own_urls`, each IP address and each `host:port`.
pub fn hide_addresses(text: &str, own_urls: &[String]) -> String {
    if let Some((before, _)) = text.split_once(WRONG_CERTIFICATE) {
        return format!("{}{WRONG_CERTIFICATE} {HIDDEN}", hide_addresses(before, own_urls));
    }
    let is_separator = |c: char| c.is_whitespace() || "\"'`\\(){}<>,;".contains(c);
    let mut shown = String::new();
    for piece in text.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator).trim_end_matches(['.', ':']);
        let is_own = own_urls.iter().any(|url| {
            word.strip_prefix(url).is_some_and(|path| path.is_empty() || path.starts_with('/'))
        });
        shown += if !is_own && is_address(word) { HIDDEN } else { word };
        shown += &piece[word.len()..];
    }
    shown
}

fn is_address(word: &str) -> bool {
    let authority = word.split('/').next().unwrap_or_default();
    let is_host_and_port = authority.rsplit_once(':').is_some_and(|(host, port)| {
        let is_file_and_line = host.ends_with(".yaml") || host.ends_with(".yml");
        host.contains(char::is_alphabetic)
            && !host.contains(':')
            && !is_file_and_line
            && port.parse::<u16>().is_ok()
    });
    word.contains("://")
        || is_host_and_port
        || authority.parse::<SocketAddr>().is_ok()
        || authority.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_go_and_the_rest_stays() {
        let hide = |text| hide_addresses(text, &["http://gateway:80".into()]);
        for (text, shown) in [
            (
                "could not connect to http://db:1: refused",
                "could not connect to [address]: refused",
            ),
            (r#"{"error":"https://a.test/x?y=1 failed"}"#, r#"{"error":"[address] failed"}"#),
            ("dial 10.0.0.7:5432, [::1]:80 or fe80::1.", "dial [address], [address] or [address]."),
            ("(wiki.internal:8443/mcp) http://gateway:8000", "([address]) [address]"),
            (
                r#"certificate not valid for name "a.test"; only for DnsName("b.test")"#,
                "certificate not valid for name [address]",
            ),
        ] {
            assert_eq!(hide(text), shown);
        }
        let harmless = "at 12:30:05, remora.yaml:7 said: open http://gateway:80/connect/a. Zoë";
        assert_eq!(hide(harmless), harmless);
    }
}
