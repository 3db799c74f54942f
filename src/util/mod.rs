//! Small helpers that several folders need, and that know nothing of the gateway.

mod allowance;
mod backoff;
mod escape;
mod file;
mod joined_write;
mod line_io;
mod weight;
mod yaml_events;

use std::net::IpAddr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

pub use allowance::Allowance;
pub use backoff::Backoff;
pub use escape::{Escaped, escape_json, escape_lines, is_invisible, shell_quote, spell_out_blanks};
pub use file::{FileId, is_missing};
pub use joined_write::poll_write_joined;
pub use line_io::{LineReader, write_lines};
pub use weight::{bytes_and_tokens, given_and_sent};
pub use yaml_events::{YamlError, yaml_events};

/// What is escaped in one path segment or query field: all but RFC 3986's unreserved characters.
pub const COMPONENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Lower-case hexadecimal, two digits for each byte.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What lines that are added to `text` should end with: the same as its first.
pub fn line_ending(text: &str) -> &'static str {
    match text.split_once('\n') {
        Some((first, _)) if first.ends_with('\r') => "\r\n",
        _ => "\n",
    }
}

/// Random bytes that are fit for keys and tokens.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // `fill` never returns an error: without a source of randomness, AWS-LC ends the process.
    aws_lc_rs::rand::fill(&mut bytes).ok();
    bytes
}

/// Whether a URL's host, in brackets or not, names this machine.
pub fn is_loopback(host: &str) -> bool {
    // Every request's `Host` is checked, so the usual spellings skip the parser.
    if host == "127.0.0.1" || host.eq_ignore_ascii_case("localhost") {
        return true;
    }
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    address.is_ok_and(|address| address.to_canonical().is_loopback())
}

/// The host of an authority. An IPv6 address keeps its brackets.
pub fn strip_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    }
}
