//! Escapes, converts and compares the URIs of requests.

use http::Uri;
use url::{Position, Url};

/// Leaves out the user name, password and fragment, which are not part of a request's target.
pub fn to_uri(url: &Url) -> Option<Uri> {
    let host_to_query = &url[Position::BeforeHost..Position::AfterQuery];
    format!("{}://{host_to_query}", url.scheme()).parse().ok()
}

/// Whether the scheme, host and port are the same, with or without the default port written out.
pub fn same_origin(a: &Uri, b: &Uri) -> bool {
    a.scheme() == b.scheme()
        && (a.authority() == b.authority() || (a.host() == b.host() && port_of(a) == port_of(b)))
}

pub fn port_of(uri: &Uri) -> u16 {
    uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 })
}
