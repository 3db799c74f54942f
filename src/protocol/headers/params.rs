//! The `Mcp-Param-*` headers, which mirror the arguments that a tool's schema marks.

use http::{HeaderMap, HeaderName};
use serde_json::Value;

use super::mirroring::{check, encode, mismatch};
use super::names::PARAM_PREFIX;
use crate::protocol::{Json, MAX_VALUES, RpcError, clip};

/// The schema keyword that marks an argument, and gives the rest of its header's name.
const ANNOTATION: &str = "x-mcp-header";
/// The types that a marked argument may have.
const ALLOWED_TYPES: [&str; 4] = ["string", "integer", "boolean", "null"];
/// Each costs a pass over a call's arguments.
const MAX_MIRRORED_PARAMS: usize = 64;
/// A longer value is not mirrored. No server would take the header, and it would be one more copy.
const MAX_MIRRORED_BYTES: usize = 64 << 10;

/// The arguments that one tool wants repeated in headers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ParamHeaders {
    params: Vec<MirroredParam>,
}

#[derive(Clone, Debug, PartialEq)]
struct MirroredParam {
    header: HeaderName,
    /// The keys that lead from the arguments to the value. Never empty.
    path: Vec<String>,
}

impl ParamHeaders {
    /// Reads a tool's input schema. Fails, with the reason, if its annotations break MCP's rules.
    pub fn of(schema: &Json) -> Result<Self, String> {
        let mut headers = Self::default();
        // Few schemas have the annotation, and the others need not be parsed.
        if memchr::memmem::find(schema.as_bytes(), ANNOTATION.as_bytes()).is_some() {
            if schema.has_too_many_values() {
                return Err(format!("its schema has {ANNOTATION} and over {MAX_VALUES} values"));
            }
            headers.collect(&schema.read().unwrap_or_default(), Some(&[]))?;
        }
        Ok(headers)
    }

    /// Adds the annotations in `schema`, which describes the argument at `path`.
    ///
    /// `path` is `None` below any keyword but `properties`, where an annotation is an error.
    fn collect(&mut self, schema: &Value, path: Option<&[&str]>) -> Result<(), String> {
        if let Some(items) = schema.as_array() {
            for item in items {
                self.collect(item, None)?;
            }
        }
        let Some(keywords) = schema.as_object() else { return Ok(()) };
        for (keyword, value) in keywords {
            match keyword.as_str() {
                ANNOTATION => self.add(value, &schema["type"], path)?,
                "properties" => self.collect_properties(value, path)?,
                // These hold data, not schemas.
                "default" | "examples" | "const" | "enum" => {}
                _ => self.collect(value, None)?,
            }
        }
        Ok(())
    }

    fn collect_properties(
        &mut self,
        properties: &Value,
        path: Option<&[&str]>,
    ) -> Result<(), String> {
        let Some(properties) = properties.as_object() else { return Ok(()) };
        for (name, schema) in properties {
            let property_path = path.map(|path| [path, &[name.as_str()]].concat());
            self.collect(schema, property_path.as_deref())?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        annotation: &Value,
        declared_type: &Value,
        path: Option<&[&str]>,
    ) -> Result<(), String> {
        let invalid = |reason: &str| {
            Err(format!("its {ANNOTATION} {} {reason}", clip(&annotation.to_string())))
        };
        let Some(path) = path.filter(|path| !path.is_empty()) else {
            return invalid("is not reached through `properties` alone");
        };
        if !is_allowed_type(declared_type) {
            return invalid("is not on a string, an integer or a boolean");
        }
        let Some(header) = header_name(annotation) else {
            return invalid("is not a valid header name");
        };
        if self.covers(&header) {
            return invalid("is used twice");
        }
        if self.params.len() == MAX_MIRRORED_PARAMS {
            return invalid(&format!("is past the {MAX_MIRRORED_PARAMS} that a tool may have"));
        }
        if path.iter().map(|key| key.len()).sum::<usize>() > MAX_MIRRORED_BYTES {
            return invalid(&format!("is on a name of over {} KiB", MAX_MIRRORED_BYTES >> 10));
        }
        let path = path.iter().map(|&key| key.into()).collect();
        self.params.push(MirroredParam { header, path });
        Ok(())
    }

    /// Whether `header` mirrors one of the arguments.
    pub fn covers(&self, header: &HeaderName) -> bool {
        self.params.iter().any(|param| param.header == header)
    }

    /// Leaves out the headers that mirror a hidden top-level argument, or a part of one.
    pub fn without(&self, is_hidden: impl Fn(&str) -> bool) -> Self {
        let is_kept =
            |param: &&MirroredParam| !param.path.first().is_some_and(|name| is_hidden(name));
        Self { params: self.params.iter().filter(is_kept).cloned().collect() }
    }

    /// Sets the headers for a call with these arguments, and removes those that have no value.
    pub fn write(&self, arguments: Option<&Json>, headers: &mut HeaderMap) {
        for MirroredParam { header, path } in &self.params {
            match scalar_at(arguments, path) {
                Some(value) if value.as_bytes().len() <= MAX_MIRRORED_BYTES => {
                    headers.insert(header, encode(&header_text(&value)))
                }
                _ => headers.remove(header),
            };
        }
    }

    /// Checks that a call's headers agree with its arguments.
    pub fn check(&self, arguments: Option<&Json>, headers: &HeaderMap) -> Result<(), RpcError> {
        for MirroredParam { header, path } in &self.params {
            if let Some(value) = scalar_at(arguments, path) {
                check(headers, header, |given| is_same_value(given, &value))?;
            } else if headers.contains_key(header) {
                return Err(mismatch(header, "has no value in the body"));
            }
        }
        Ok(())
    }
}

/// `declared_type` is a schema's `type`: one name, or an array of them.
fn is_allowed_type(declared_type: &Value) -> bool {
    let is_allowed = |name: &Value| name.as_str().is_some_and(|name| ALLOWED_TYPES.contains(&name));
    match declared_type.as_array() {
        Some(names) => names.iter().all(is_allowed),
        None => is_allowed(declared_type),
    }
}

fn header_name(annotation: &Value) -> Option<HeaderName> {
    let name = annotation.as_str().filter(|name| !name.is_empty())?;
    HeaderName::try_from(format!("{PARAM_PREFIX}{name}")).ok()
}

/// The string, number or boolean at `path`. No other value is mirrored.
fn scalar_at(arguments: Option<&Json>, path: &[String]) -> Option<Json> {
    let mut value = arguments?.clone();
    for key in path {
        value = value.member(key)?;
    }
    if value.is_null() || value.is_object() || value.is_array() {
        return None;
    }
    Some(value)
}

/// Numbers are compared by value, so that `1.0` in the body matches `1` in a header.
fn is_same_value(given: &str, value: &Json) -> bool {
    match value.read::<f64>() {
        Some(number) => given.parse() == Ok(number),
        None => given == header_text(value),
    }
}

/// A scalar as its header spells it, before [`encode`].
fn header_text(value: &Json) -> String {
    if let Some(text) = value.as_str() {
        return text.into_owned();
    }
    match value.read::<f64>() {
        Some(number) => number.to_string(),
        None => value.to_string(),
    }
}
