//! One spelling for each resource URI, so that no other spelling slips past a rule.

use super::pattern::Pattern;
use crate::protocol::{MAX_NAME_BYTES, clip};

const MAX_PASSES: usize = 4;

/// Lowers the scheme and host, decodes percent-encoding and resolves dot segments.
///
/// Servers disagree on where some `..` segments lead: after an empty segment, beside an encoded
/// slash, above the root. Those are kept, and [`is_ambiguous`] then makes the rules fail closed.
pub fn normalize_uri(uri: &str) -> String {
    if uri.len() > MAX_NAME_BYTES {
        // It is not read, and so could name anything.
        return format!("{}/..", clip(uri));
    }
    // Decoding can reveal new separators or white space, so repeat until nothing changes.
    let mut normal = uri.to_owned();
    for _ in 0..MAX_PASSES {
        let next = normalize_once(&normal);
        if next == normal || is_ambiguous(&next) {
            return next;
        }
        normal = next;
    }
    // A URI that is encoded this many times over could name anything, so mark it as ambiguous.
    normal + "/.."
}

fn normalize_once(uri: &str) -> String {
    // URL parsers skip these characters.
    let uri = uri.trim_matches(|c| c <= ' ').replace(['\t', '\r', '\n'], "");
    let (base, query) = split_query(&uri);
    let (origin, path) = split_origin(base);
    let path = resolve_path(path).replace('?', "%3F").replace('#', "%23");
    format!("{origin}{path}{}", decode(query))
}

/// Whether a normalized URI still holds a `..` segment, and so could name anything.
pub(super) fn is_ambiguous(uri: &str) -> bool {
    uri.split(['/', '\\', '?', '#', '=', ':']).any(|segment| segment == "..")
}

/// Whether some server could take a normalized URI for one that `pattern` matches.
pub(super) fn may_name(uri: &str, pattern: &str) -> bool {
    let pattern = loose_uri_pattern(pattern);
    is_ambiguous(uri) || uri_readings(uri).iter().any(|reading| pattern.matches(reading))
}

/// A pattern to match against [`uri_readings`]. Clients know a template by its text, so a template
/// stands for all of its URIs.
pub fn loose_uri_pattern(pattern: &str) -> Pattern {
    Pattern::for_uri_template(&pattern.to_lowercase())
}

/// What a server could take a normalized URI for, in lower case.
pub fn uri_readings(uri: &str) -> [String; 3] {
    let uri = uri.to_lowercase();
    let (base, _) = split_query(&uri);
    [base.into(), base.trim_end_matches('/').into(), uri]
}

/// Splits off the query and the fragment.
pub(super) fn split_query(uri: &str) -> (&str, &str) {
    uri.split_at(uri.find(['?', '#']).unwrap_or(uri.len()))
}

/// The normalized scheme and authority, and the path as it came.
fn split_origin(base: &str) -> (String, &str) {
    let Some((scheme, rest)) = base.split_once(':').filter(|(scheme, _)| !scheme.contains('/'))
    else {
        return (String::new(), base);
    };
    let scheme = scheme.to_ascii_lowercase();
    let is_web = matches!(&*scheme, "http" | "https");
    let rest = match rest.strip_prefix("//") {
        _ if is_web => rest.trim_start_matches(['/', '\\']),
        Some(rest) => rest,
        None if scheme == "file" && rest.starts_with(['/', '\\']) => rest,
        None => return (format!("{scheme}:"), rest),
    };
    let (authority, path) = rest.split_at(rest.find(['/', '\\']).unwrap_or(rest.len()));
    let authority = decode(authority).to_lowercase().replace('?', "%3F").replace('#', "%23");
    let host = match &*scheme {
        "http" => web_host(&authority, ":80"),
        "https" => web_host(&authority, ":443"),
        "file" if authority == "localhost" => "",
        _ => &authority,
    };
    (format!("{scheme}://{host}"), path)
}

fn web_host<'a>(authority: &'a str, default_port: &str) -> &'a str {
    let host = authority.rsplit_once('@').map_or(authority, |(_, host)| host);
    host.strip_suffix(default_port).unwrap_or(host).trim_end_matches('.')
}

/// Decodes a path, and resolves the dot segments on which every server agrees.
fn resolve_path(path: &str) -> String {
    let decoded = decode(path).replace('\\', "/");
    let segments: Vec<&str> = decoded.split('/').collect();
    let every_server_agrees = !decoded.contains("//") && segments.len() == path.split('/').count();
    let mut kept = Vec::new();
    for &segment in &segments {
        match segment {
            "" | "." => {}
            ".." if every_server_agrees && kept.last().is_some_and(|last| *last != "..") => {
                kept.pop();
            }
            _ => kept.push(segment),
        }
    }
    let is_folder = !kept.is_empty() && matches!(segments.last(), Some(&("" | "." | "..")));
    let leading = if decoded.starts_with('/') { "/" } else { "" };
    let trailing = if is_folder { "/" } else { "" };
    format!("{leading}{}{trailing}", kept.join("/"))
}

/// Percent-decodes until no escape is left, in linear time. Some servers decode twice.
fn decode(text: &str) -> String {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let mut bytes = Vec::with_capacity(text.len());
    for byte in text.bytes() {
        bytes.push(byte);
        while let [.., b'%', high, low] = bytes[..]
            && let Some((high, low)) = digit(high).zip(digit(low))
        {
            bytes.truncate(bytes.len() - 3);
            bytes.push((high * 16 + low) as u8);
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
