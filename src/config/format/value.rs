//! The types of a section's single values: text, parsed scalars, and free-form YAML.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::advice::advice;
use super::read::{Read, is_phrase, wrong_shape};
use super::scalar::Scalar;
use crate::config::context::{Load, expand_setting};
use crate::config::diagnostics::Fault;
use crate::config::yaml::{Node, Text};

/// Text that may hold references, which `build` expands. A plain [`Text`] is used as written.
pub type Template = Text;

impl Read for Text {
    fn read(node: &Node, label: &str, load: &mut Load) -> Option<Self> {
        node.to_text().or_else(|| {
            let help = "put text in quotes if it starts with `[` or `{`, or holds `: `";
            load.reject(wrong_shape(node, label, "text").help(help))
        })
    }
}

impl JsonSchema for Text {
    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}

/// A scalar that is parsed as it is read.
pub struct Parsed<T, const ALLOWS_REFERENCES: bool>(pub T);

/// A parsed value that may come from a reference.
pub type Setting<T> = Parsed<T, true>;
/// A parsed value that must be written out, because it decides what other keys mean or who may do
/// what.
pub type Fixed<T> = Parsed<T, false>;

/// The value of an optional [`Setting`] or [`Fixed`].
pub fn value_of<T: Copy, const ALLOWS_REFERENCES: bool>(
    parsed: &Option<Parsed<T, ALLOWS_REFERENCES>>,
) -> Option<T> {
    parsed.as_ref().map(|parsed| parsed.0)
}

impl<T: Scalar, const ALLOWS_REFERENCES: bool> Read for Parsed<T, ALLOWS_REFERENCES> {
    fn read(node: &Node, label: &str, load: &mut Load) -> Option<Self> {
        let Some(written) = node.to_text() else {
            return load.reject(wrong_shape(node, label, &T::expected()));
        };
        let text =
            if ALLOWS_REFERENCES { expand_setting(load, &written)? } else { written.to_string() };
        if let Some(value) = T::parse(text.trim()) {
            return Some(Self(value));
        }
        let label = if is_phrase(label) { label.into() } else { format!("`{label}`") };
        let fault = Fault::error(node.span, format!("{label} should be {}", T::expected()));
        let words = T::words().iter().copied();
        load.reject(fault.maybe_help(advice(&text, words.clone())).suggest(&text, words))
    }
}

impl<T: Scalar, const ALLOWS_REFERENCES: bool> JsonSchema for Parsed<T, ALLOWS_REFERENCES> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("{}{ALLOWS_REFERENCES}", std::any::type_name::<T>()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut alternatives = vec![T::schema(generator)];
        if ALLOWS_REFERENCES {
            alternatives.push(json_schema!({"type": "string", "pattern": r"\$\{|^encrypted:"}));
        }
        json_schema!({"anyOf": alternatives})
    }
}

/// Any YAML value.
pub struct Any(pub Node);

impl Read for Any {
    fn read(node: &Node, _: &str, _: &mut Load) -> Option<Self> {
        Some(Self(node.clone()))
    }
}

impl JsonSchema for Any {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Any".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({})
    }
}
