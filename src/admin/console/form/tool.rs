//! Making a control for each property of a tool's input schema, and reading the argument back.

use serde_json::Value;

use super::control::{Choice, Control, ControlKind};
use crate::admin::console::escape::visible_json;
use crate::admin::console::format::{RichText, plain_text, truncate};
use crate::admin::error::{HttpResult, bad_request};
use crate::http::Params;
use crate::protocol::Json;
use crate::review::escape_invisible;

// An upstream writes the schema, so everything that is taken from it is bounded.
const MAX_PARAMETERS: usize = 200;
const MAX_CHOICES: usize = 500;
const MAX_CHOICE_BYTES: usize = 200;
const MAX_ANNOTATION_BYTES: usize = 1000;

/// One property of a tool's input schema.
pub struct ToolParameter<'a> {
    pub name: &'a str,
    /// The property's schema as it is written.
    declared: &'a Value,
    /// The same after [`resolve`].
    resolved: &'a Value,
    is_required: bool,
}

impl<'a> ToolParameter<'a> {
    pub fn all(input_schema: &'a Value) -> Vec<Self> {
        let Some(properties) = input_schema["properties"].as_object() else { return Vec::new() };
        let required = input_schema["required"].as_array();
        properties
            .iter()
            .take(MAX_PARAMETERS)
            .map(|(name, declared)| Self {
                name,
                declared,
                resolved: resolve(declared, input_schema),
                is_required: required.is_some_and(|names| names.iter().any(|other| other == name)),
            })
            .collect()
    }

    pub fn control(&self, form: &Params) -> Control {
        let value = form.get(&self.control_name());
        let allowed_values = self.allowed_values();
        let (kind, format_hint) = match self.json_type() {
            _ if allowed_values.is_some() => (ControlKind::Select, ""),
            "integer" | "number" => (ControlKind::Number, ""),
            "string" => (ControlKind::CompactTextArea, ""),
            "array" => (ControlKind::TextArea, "[…] as JSON"),
            "object" => (ControlKind::TextArea, "{…} as JSON"),
            _ => (ControlKind::TextArea, "JSON, or plain text"),
        };
        let placeholder = match self.annotation("default") {
            Some(default) if default != "null" => default,
            _ => format_hint.into(),
        };
        Control {
            name: self.control_name(),
            label: self.name.into(),
            kind,
            value: value.into(),
            choices: allowed_values.map(|values| choices(&values, value)).unwrap_or_default(),
            conditions: String::new(),
            placeholder,
            hint: self.annotation("description").map(RichText),
            is_required: self.is_required,
            is_read_only: false,
        }
    }

    /// The argument. `None` if the control was left empty, and then it is not sent.
    pub fn read(&self, form: &Params) -> HttpResult<Option<Json>> {
        let text = form.get(&self.control_name()).replace("\r\n", "\n");
        if text.is_empty() {
            return Ok(None);
        }
        let json_type = self.json_type();
        // The values of a select are JSON, even if they are strings.
        if json_type == "string" && self.allowed_values().is_none() {
            return Ok(Some(Json::of(&text)));
        }
        match Json::parse(text.trim().to_owned().into()) {
            Ok(value) => Ok(Some(value)),
            Err(_) if json_type.is_empty() => Ok(Some(Json::of(&text))),
            Err(error) => {
                Err(bad_request(format!("`{}` should be a JSON {json_type}: {error}", self.name)))
            }
        }
    }

    /// Spelled out here, so that the page and the submitted form have the same name.
    fn control_name(&self) -> String {
        format!("arg.{}", escape_invisible(self.name))
    }

    /// Its one type other than `null`. Empty if it has several, or if the schema names none.
    fn json_type(&self) -> &str {
        let json_type = match &self.resolved["type"] {
            Value::Array(types) => only(types.iter().filter(|name| *name != "null")),
            single => Some(single),
        };
        json_type.and_then(Value::as_str).unwrap_or_default()
    }

    /// Every value that it can have, if they fit in a select.
    fn allowed_values(&self) -> Option<Vec<Value>> {
        if let Some(values) = self.resolved["enum"].as_array()
            && values.len() <= MAX_CHOICES
            && values.iter().all(fits_in_select)
        {
            Some(values.clone())
        } else if self.json_type() == "boolean" {
            Some(vec![true.into(), false.into()])
        } else {
            None
        }
    }

    /// The text of a keyword such as `description`.
    fn annotation(&self, keyword: &str) -> Option<String> {
        let value = self.declared.get(keyword).or(self.resolved.get(keyword))?;
        Some(truncate(&plain_text(value), MAX_ANNOTATION_BYTES))
    }
}

/// Takes `T` out of "`T` or null", and then follows one `$ref` within `root`.
fn resolve<'a>(mut schema: &'a Value, root: &'a Value) -> &'a Value {
    let cases = ["anyOf", "oneOf", "allOf"].iter().find_map(|keyword| schema[keyword].as_array());
    if let Some(cases) = cases
        && let Some(case) = only(cases.iter().filter(|case| case["type"] != "null"))
    {
        schema = case;
    }
    let pointer = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#'));
    pointer.and_then(|pointer| root.pointer(pointer)).unwrap_or(schema)
}

/// The item, if there is exactly one.
fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let first = items.next()?;
    if items.next().is_none() { Some(first) } else { None }
}

fn fits_in_select(value: &Value) -> bool {
    match value {
        Value::String(text) => text.len() <= MAX_CHOICE_BYTES,
        Value::Array(_) | Value::Object(_) => false,
        Value::Null | Value::Bool(_) | Value::Number(_) => true,
    }
}

/// An empty choice, which sends no argument, and then one for each value.
fn choices(values: &[Value], submitted_json: &str) -> Vec<Choice> {
    let submitted: Option<Value> = serde_json::from_str(submitted_json).ok();
    let mut choices = vec![Choice::default()];
    choices.extend(values.iter().map(|value| Choice {
        value: visible_json(value),
        label: plain_text(value),
        is_selected: submitted.as_ref() == Some(value),
    }));
    choices
}
