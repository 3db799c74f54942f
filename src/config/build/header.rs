//! Checking the names and values of HTTP headers.

use http::HeaderName;

use super::holders::{HeaderNeeds, is_header_value};
use super::scope::{INVALID_HEADER, Scope};
use crate::config::context::{Expanded, Load};
use crate::config::diagnostics::Span;
use crate::config::yaml::Text;

/// Remora sets these for each request.
const RESERVED_HEADERS: [&str; 3] = ["content-length", "transfer-encoding", "connection"];

pub fn check_header_name(load: &mut Load, name: &Text) {
    let Ok(parsed) = HeaderName::from_bytes(name.as_bytes()) else {
        load.error(name.span, "a header's name is letters, digits and `-`, with no space or colon");
        return;
    };
    if RESERVED_HEADERS.contains(&parsed.as_str()) {
        load.error(name.span, format!("Remora sets the header `{parsed}` itself"));
    }
}

pub fn check_header_value(scope: &mut Scope, value: &Expanded, span: Span) {
    match HeaderNeeds::of(&value.text) {
        Some(needs) if !value.is_incomplete => scope.check_for_each_user(needs, span),
        _ if !is_header_value(&value.text) => scope.invalid(value, span, INVALID_HEADER),
        _ => {}
    }
}
