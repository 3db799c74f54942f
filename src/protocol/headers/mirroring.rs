//! Writes and checks the headers that mirror a value in a modern request's body.
//!
//! They let a proxy route a request without reading it, so a request whose headers disagree with
//! its body must be refused.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::names::{METHOD, NAME};
use crate::protocol::{Method, Object, RpcError, code};

/// Sets `Mcp-Method` and, if the request names a tool, prompt, resource or task, `Mcp-Name`.
pub fn mirror(method: &Method, params: &Object, headers: &mut HeaderMap) {
    let method_value = match method.known() {
        // This allocates nothing.
        Some(name) => HeaderValue::from_static(name),
        None => encode(method.as_str()),
    };
    headers.insert(METHOD, method_value);
    if let Some(name) = method.name_param().and_then(|key| params.text(key)) {
        headers.insert(NAME, encode(&name));
    }
}

/// Any text as a header value: as it is if it would arrive unchanged, or else as `=?base64?…?=`.
pub fn encode(text: &str) -> HeaderValue {
    let is_printable = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let safe = if is_printable && text.trim() == text && base64_payload(text).is_none() {
        Cow::Borrowed(text)
    } else {
        Cow::Owned(format!("=?base64?{}?=", BASE64_STANDARD.encode(text)))
    };
    // Printable ASCII is always a valid value.
    HeaderValue::from_str(&safe).unwrap_or(HeaderValue::from_static(""))
}

/// Undoes [`encode`]. `None` if the value is malformed.
fn decode(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?;
    let Some(encoded) = base64_payload(text) else { return Some(Cow::Borrowed(text)) };
    let bytes = BASE64_STANDARD.decode(encoded).ok()?;
    String::from_utf8(bytes).ok().map(Cow::Owned)
}

fn base64_payload(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// Checks that the header `name` is there once, and that `matches_body` accepts its decoded value.
pub fn check(
    headers: &HeaderMap,
    name: &HeaderName,
    matches_body: impl FnOnce(&str) -> bool,
) -> Result<(), RpcError> {
    let mut values = headers.get_all(name).iter();
    let Some(first) = values.next() else { return Err(mismatch(name, "is missing")) };
    let (Some(value), None) = (decode(first), values.next()) else {
        return Err(mismatch(name, "is malformed or repeated"));
    };
    if !matches_body(&value) {
        return Err(mismatch(name, "does not match the body"));
    }
    Ok(())
}

pub fn mismatch(name: &HeaderName, reason: &str) -> RpcError {
    RpcError::new(code::HEADER_MISMATCH, format!("Header mismatch: {name} {reason}"))
}
