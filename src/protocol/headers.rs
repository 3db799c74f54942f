//! The HTTP headers that mirror a message's body.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::{Json, Method, Object, RpcError, code};

pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const LAST_EVENT: HeaderName = HeaderName::from_static("last-event-id");
pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
pub const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
pub const PARAM_PREFIX: &str = "mcp-param-";
pub const JSON: HeaderValue = HeaderValue::from_static("application/json");
pub const EVENT_STREAM: HeaderValue = HeaderValue::from_static("text/event-stream");
pub const JSON_OR_EVENTS: HeaderValue =
    HeaderValue::from_static("application/json, text/event-stream");

const ANNOTATION: &str = "x-mcp-header";

/// Whether a `Content-Type` is `wanted`, whatever its parameters and letter case.
pub fn has_media_type(headers: &HeaderMap, wanted: &HeaderValue) -> bool {
    let value = headers.get(http::header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let essence = value.split(|&byte| byte == b';').next().unwrap_or_default();
    essence.trim_ascii().eq_ignore_ascii_case(wanted.as_bytes())
}

fn base64_part(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

pub fn encode(text: &str) -> HeaderValue {
    let printable = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let safe = match printable && text.trim() == text && base64_part(text).is_none() {
        true => Cow::Borrowed(text),
        false => format!("=?base64?{}?=", BASE64_STANDARD.encode(text)).into(),
    };
    HeaderValue::from_str(&safe).unwrap_or(HeaderValue::from_static(""))
}

/// Sets the headers that say what a modern request is.
pub fn mirror(method: &Method, params: &Object, headers: &mut HeaderMap) {
    let known = method.known().map(HeaderValue::from_static);
    headers.insert(METHOD, known.unwrap_or_else(|| encode(method.as_str())));
    if let Some(name) = method.target().and_then(|key| params.text(key)) {
        headers.insert(NAME, encode(&name));
    }
}

fn decode(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?;
    match base64_part(text) {
        Some(encoded) => {
            String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::from)
        }
        None => Some(text.into()),
    }
}

/// Checks that the header `name` is there once and that `agrees` accepts its decoded value.
pub fn check(
    headers: &HeaderMap,
    name: &HeaderName,
    agrees: impl FnOnce(&str) -> bool,
) -> Result<(), RpcError> {
    let mut values = headers.get_all(name).iter();
    match (values.next().map(decode), values.next()) {
        (None, _) => Err(mismatch(name, "is missing")),
        (Some(Some(value)), None) if agrees(&value) => Ok(()),
        (Some(Some(_)), None) => Err(mismatch(name, "does not match the body")),
        _ => Err(mismatch(name, "is malformed or repeated")),
    }
}

fn mismatch(name: &HeaderName, fault: &str) -> RpcError {
    RpcError::new(code::HEADER_MISMATCH, format!("Header mismatch: {name} {fault}"))
}

/// The arguments that a tool wants repeated in `Mcp-Param-*` headers, each with its path.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mirrors(Vec<(HeaderName, Vec<String>)>);

impl Mirrors {
    /// Fails, with the reason, if the schema's annotations break the rules.
    pub fn of(schema: &Json) -> Result<Self, String> {
        let mut mirrors = Self::default();
        if memchr::memmem::find(schema.as_bytes(), ANNOTATION.as_bytes()).is_some() {
            mirrors.collect(&schema.read().unwrap_or_default(), Some(&[]))?;
        }
        Ok(mirrors)
    }

    /// `path` is `None` once the way from the root has left `properties`.
    fn collect(&mut self, schema: &Value, path: Option<&[String]>) -> Result<(), String> {
        if let Some(items) = schema.as_array() {
            return items.iter().try_for_each(|item| self.collect(item, None));
        }
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match keyword.as_str() {
                ANNOTATION => self.add(value, &schema["type"], path)?,
                "properties" => {
                    for (name, property) in value.as_object().into_iter().flatten() {
                        let longer = path.map(|path| [path, std::slice::from_ref(name)].concat());
                        self.collect(property, longer.as_deref())?;
                    }
                }
                "default" | "examples" | "const" | "enum" => {}
                _ => self.collect(value, None)?,
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &Value, kind: &Value, path: Option<&[String]>) -> Result<(), String> {
        let fault = |reason: &str| format!("its {ANNOTATION} {name} {reason}");
        let path = path.filter(|path| !path.is_empty());
        let path = path.ok_or_else(|| fault("is not reached through `properties` alone"))?;
        let kinds = kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice);
        let allowed = ["string", "integer", "boolean", "null"];
        if !kinds.iter().all(|kind| kind.as_str().is_some_and(|kind| allowed.contains(&kind))) {
            return Err(fault("is not on a string, an integer or a boolean"));
        }
        let header = (name.as_str().filter(|name| !name.is_empty()))
            .and_then(|name| HeaderName::try_from(format!("{PARAM_PREFIX}{name}")).ok())
            .ok_or_else(|| fault("is not a valid header name"))?;
        if self.covers(&header) {
            return Err(fault("is used twice"));
        }
        self.0.push((header, path.to_vec()));
        Ok(())
    }

    pub fn covers(&self, header: &HeaderName) -> bool {
        self.0.iter().any(|(name, _)| name == header)
    }

    /// Leaves out the headers that mirror a top-level argument for which `hidden` holds.
    pub fn without(&self, hidden: impl Fn(&str) -> bool) -> Self {
        let shown = |path: &[String]| !path.first().is_some_and(|name| hidden(name));
        Self(self.0.iter().filter(|(_, path)| shown(path)).cloned().collect())
    }

    /// Sets the headers for a call with these arguments.
    pub fn write(&self, arguments: Option<&Json>, headers: &mut HeaderMap) {
        for (name, path) in &self.0 {
            match value_at(arguments, path) {
                Some(value) => headers.insert(name, encode(&plain_text(&value))),
                None => headers.remove(name),
            };
        }
    }

    pub fn check(&self, arguments: Option<&Json>, headers: &HeaderMap) -> Result<(), RpcError> {
        self.0.iter().try_for_each(|(name, path)| match value_at(arguments, path) {
            Some(value) => check(headers, name, |given| match value.read::<f64>() {
                Some(number) => given.parse() == Ok(number),
                None => given == plain_text(&value),
            }),
            None if headers.contains_key(name) => Err(mismatch(name, "has no value in the body")),
            None => Ok(()),
        })
    }
}

fn value_at(arguments: Option<&Json>, path: &[String]) -> Option<Json> {
    let step = |value: Json, key: &String| value.object().ok()?.remove(key);
    let value = path.iter().try_fold(arguments?.clone(), step)?;
    (!matches!(value.as_bytes().first(), Some(b'n' | b'{' | b'['))).then_some(value)
}

fn plain_text(value: &Json) -> String {
    let number = || value.read::<f64>().map(|number| number.to_string());
    value.as_str().map(String::from).or_else(number).unwrap_or_else(|| value.to_string())
}
