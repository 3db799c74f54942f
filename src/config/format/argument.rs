//! One argument in a declared tool's `input`.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::read::{Read, wrong_shape};
use crate::config::context::Load;
use crate::config::diagnostics::Fault;
use crate::config::yaml::Node;

/// The JSON Schema of one argument.
pub struct Argument(pub Node);

impl Argument {
    pub const TYPES: [&str; 7] =
        ["string", "integer", "number", "boolean", "array", "object", "null"];

    #[rustfmt::skip]
    pub const KEYWORDS: &[&str] = &[
        "type", "description", "required", "default", "enum", "const", "title", "examples",
        "deprecated", "readOnly", "writeOnly", "format", "pattern", "minLength", "maxLength",
        "contentEncoding", "contentMediaType", "contentSchema", "minimum", "maximum",
        "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "items", "prefixItems", "minItems",
        "maxItems", "uniqueItems", "contains", "minContains", "maxContains", "unevaluatedItems",
        "properties", "patternProperties", "additionalProperties", "unevaluatedProperties",
        "propertyNames", "minProperties", "maxProperties", "dependentRequired", "dependentSchemas",
        "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "$ref", "$defs", "$id", "$anchor",
        "$dynamicRef", "$dynamicAnchor", "$comment", "definitions",
    ];

    /// Whether this "argument" is the `type: object` of a JSON Schema that was pasted in whole.
    pub fn is_root_type(name: &str, node: &Node) -> bool {
        name == "type" && node.as_str() == Some("object")
    }
}

/// A faulty argument is kept, so that its name still counts as declared.
impl Read for Argument {
    fn read(node: &Node, name: &str, load: &mut Load) -> Option<Self> {
        if Self::is_root_type(name, node) {
            let help = "list the arguments by name: `{q: {type: string, required: true}}`";
            load.add(Fault::error(node.span, "`input` is not a whole JSON Schema").help(help));
        } else if !node.is_map() {
            load.add(wrong_shape(node, name, "a mapping such as `{type: string}`"));
        }
        Some(Self(node.clone()))
    }
}

impl JsonSchema for Argument {
    fn schema_name() -> Cow<'static, str> {
        "Argument".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "One argument, described with any JSON Schema keywords.",
            "type": "object",
            "propertyNames": {"anyOf": [{"enum": Self::KEYWORDS}, {"pattern": "^x-"}]},
            "properties": {
                "type": {"description": "Its JSON type.", "examples": Self::TYPES},
                "description": {"description": "Tells the model what to pass."},
                "required": {"description": "Whether a call must give it. Default false."},
                "default": {"description": "The value when a call leaves it out."},
                "enum": {"description": "The only values that are allowed.", "type": "array"},
            },
        })
    }
}
