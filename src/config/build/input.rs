//! Turning a tool's `input` into a JSON Schema, and checking that.

use jsonschema::{PatternCache, Validator};
use serde_json::{Map, Value, json};

use crate::config::context::{Load, has_reference, without_references};
use crate::config::desired::Input;
use crate::config::diagnostics::{Fault, Span};
use crate::config::format::{Argument, Dict, Fixed, Read, wrong_shape};
use crate::config::yaml::{MapEntry, Node, Shape, Text, to_json};

pub fn build(
    load: &mut Load,
    arguments: &Dict<Argument>,
    patterns: &PatternCache,
) -> Option<Input> {
    // A pasted schema, and an argument that is not a mapping, were reported as they were read.
    let properties = arguments.iter().map(|(name, Argument(node))| (name.as_str(), node));
    if properties.clone().any(|(name, node)| Argument::is_root_type(name, node)) {
        return None;
    }
    let mut schema = Map::from_iter([("type".into(), json!("object"))]);
    add_properties(load, properties.filter(|(_, node)| node.is_map()), &mut schema);
    hoist_definitions(load, arguments, &mut schema);
    let schema = Value::Object(schema);

    let options = jsonschema::options().offline().with_pattern_cache(patterns.clone());
    let validator = match options.build(&schema) {
        Ok(validator) => validator,
        Err(error) => {
            let pointer = error.instance_path().as_str();
            let span = span_of(arguments, pointer.strip_prefix("/properties").unwrap_or(pointer))?;
            return load.fail(span, format!("this is not a valid JSON Schema: {error}"));
        }
    };
    check_defaults(load, arguments, &schema, &validator);
    Some(Input { schema })
}

/// Sets `properties`, and turns each `required: true` into the list that JSON Schema wants.
fn add_properties<'a>(
    load: &mut Load,
    nodes: impl Iterator<Item = (&'a str, &'a Node)>,
    parent: &mut Map<String, Value>,
) {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for (name, node) in nodes {
        // A list is JSON Schema's own `required`, which is about the property's properties.
        if let Some(flag) = node.get("required")
            && !matches!(flag.shape, Shape::List(_))
            && read_bool(load, flag, "required")
        {
            required.push(Value::from(name));
        }
        properties.insert(name.into(), subschema(load, node));
    }
    parent.insert("properties".into(), properties.into());
    if !required.is_empty()
        && let Value::Array(listed) = parent.entry("required").or_insert(json!([]))
    {
        required.retain(|name| !listed.contains(name));
        listed.extend(required);
    }
}

fn subschema(load: &mut Load, node: &Node) -> Value {
    // `true` and `false` are schemas too.
    if !node.is_map() {
        return to_json(&node.unquoted(), &mut load.report);
    }
    let type_name = node.get_str("type").map(|name| known_type(load, name, node.span_of("type")));
    let mut schema = Map::new();
    for MapEntry { key, value } in node.entries() {
        if !key.starts_with("x-") && !Argument::KEYWORDS.contains(&key.as_str()) {
            report_unknown_keyword(load, key);
        } else if let Some(value) = keyword_value(load, key, value, type_name) {
            schema.insert(key.to_string(), value);
        }
    }
    if let Some(properties) = node.get("properties")
        && properties.is_map()
    {
        let nodes = properties.entries().iter().map(|entry| (entry.key.as_str(), &entry.value));
        add_properties(load, nodes, &mut schema);
    }
    schema.into()
}

/// Converts a keyword's value to the type that the keyword takes, however it was quoted. `None`
/// for the keywords that `add_properties` handles.
fn keyword_value(
    load: &mut Load,
    keyword: &str,
    node: &Node,
    type_name: Option<&str>,
) -> Option<Value> {
    Some(match (keyword, &node.shape) {
        ("properties", Shape::Map(_)) | ("required", Shape::Scalar { .. } | Shape::Null) => {
            return None;
        }
        ("type", Shape::Scalar { .. }) => type_name.into(),
        ("type", Shape::Null) => {
            load.add(wrong_shape(node, keyword, "the name of a type"));
            json!("string")
        }
        // YAML reads the type name `null` as a null.
        ("type", Shape::List(names)) => {
            names.iter().map(|name| name.as_str().unwrap_or("null")).collect()
        }
        ("items" | "additionalProperties", _) => subschema(load, node),
        ("description" | "title" | "pattern" | "format", Shape::Scalar { text, .. }) => {
            text.trim_end_matches('\n').into()
        }
        ("default", Shape::Scalar { text, .. }) if has_reference(text) => {
            default_text(load, text, node.span)
        }
        ("default" | "const", _) => typed_value(load, node, type_name),
        ("enum" | "examples", Shape::List(items)) => {
            items.iter().map(|item| typed_value(load, item, type_name)).collect()
        }
        _ if takes_number_or_bool(keyword) => to_json(&node.unquoted(), &mut load.report),
        _ => to_json(node, &mut load.report),
    })
}

fn takes_number_or_bool(keyword: &str) -> bool {
    ["min", "max", "exclusive"].iter().any(|prefix| keyword.starts_with(prefix))
        || matches!(keyword, "multipleOf" | "uniqueItems" | "deprecated" | "readOnly" | "writeOnly")
}

/// A value for the argument. A stated `type` decides what it is, whether or not it is quoted.
fn typed_value(load: &mut Load, node: &Node, type_name: Option<&str>) -> Value {
    match (type_name, node.as_str()) {
        (Some("string"), Some(text)) => text.into(),
        (Some("boolean"), Some(_)) => read_bool(load, node, "a boolean's value").into(),
        (Some("integer" | "number"), _) => to_json(&node.unquoted(), &mut load.report),
        _ => to_json(node, &mut load.report),
    }
}

/// A default that seems to hold a reference. Every caller is shown the schema, so none is expanded.
fn default_text(load: &mut Load, text: &str, span: Span) -> Value {
    let literal = without_references(text);
    if literal.is_none() {
        let help =
            "write the value itself, or `$${` for a literal `${`; a mapping takes references";
        load.add(Fault::error(span, "references are not expanded in `default`").help(help));
    }
    literal.into()
}

/// A bad value is reported, and counts as false.
fn read_bool(load: &mut Load, node: &Node, label: &str) -> bool {
    Fixed::<bool>::read(node, label, load).is_some_and(|flag| flag.0)
}

fn report_unknown_keyword(load: &mut Load, key: &Text) {
    let fault = Fault::error(key.span, format!("JSON Schema has no keyword `{key}`"))
        .suggest(key, Argument::KEYWORDS.iter().copied())
        .help("inside `{…}`, put a description that holds a comma in quotes");
    load.add(fault);
}

/// An unknown type is reported, and counts as `string` for the other checks.
fn known_type<'a>(load: &mut Load, name: &'a str, span: Span) -> &'a str {
    if Argument::TYPES.contains(&name) {
        return name;
    }
    // An abbreviation, such as `int`, is too far from its type to count as a typo.
    let abbreviated =
        Argument::TYPES.into_iter().find(|known| name.len() > 2 && known.starts_with(name));
    let fault = Fault::error(span, format!("there is no type `{name}`"))
        .maybe_help(abbreviated.map(|meant| format!("did you mean `{meant}`?")))
        .suggest(name, Argument::TYPES)
        .help(format!("the types are {}", Argument::TYPES.join(", ")));
    load.add(fault);
    "string"
}

/// Moves the arguments' definitions to the root. `#/$defs/…` is looked up there, and the file has
/// no way to write the root.
fn hoist_definitions(load: &mut Load, written: &Dict<Argument>, schema: &mut Map<String, Value>) {
    for keyword in ["$defs", "definitions"] {
        let Some(Value::Object(arguments)) = schema.get_mut("properties") else { return };
        let mut hoisted = Map::new();
        for (argument, own) in arguments {
            let removed = own.as_object_mut().and_then(|own| own.shift_remove(keyword));
            let Some(Value::Object(definitions)) = removed else { continue };
            for (name, definition) in definitions {
                if hoisted.get(&name).is_some_and(|earlier| *earlier != definition)
                    && let Some(span) = span_of(written, &format!("/{argument}/{keyword}/{name}"))
                {
                    let message = format!("another argument defines `{name}` differently");
                    let help = "a tool's arguments share their definitions, so rename one";
                    load.add(Fault::error(span, message).help(help));
                }
                hoisted.insert(name, definition);
            }
        }
        if !hoisted.is_empty() {
            schema.insert(keyword.into(), hoisted.into());
        }
    }
}

/// Validates all the defaults as if they were the arguments of one call.
fn check_defaults(
    load: &mut Load,
    arguments: &Dict<Argument>,
    schema: &Value,
    validator: &Validator,
) {
    let Some(properties) = schema["properties"].as_object() else { return };
    let defaults: Value = properties
        .iter()
        .map(|(name, property)| (name, property["default"].clone()))
        .filter(|(_, default)| !default.is_null())
        .collect();
    for error in validator.iter_errors(&defaults) {
        // A required argument need not have a default.
        if error.instance_path().as_str().is_empty() {
            continue;
        }
        let pointer = format!("{}/default", error.instance_path().as_str());
        if let Some(span) = span_of(arguments, &pointer) {
            let fault = Fault::error(span, format!("the default is not a valid value: {error}"));
            load.add(fault.help("give one that the argument's schema allows, or remove it"));
        }
    }
}

/// The nearest place to what a JSON pointer names. Its first step is an argument's name.
fn span_of(arguments: &Dict<Argument>, pointer: &str) -> Option<Span> {
    let mut steps =
        pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"));
    let argument_name = steps.next().unwrap_or_default();
    let named = arguments.iter().find(|(name, _)| name.as_str() == argument_name);
    let (_, Argument(argument)) = named.or(arguments.first())?;
    let mut node = argument;
    for step in steps {
        node = node.get(&step).unwrap_or(node);
    }
    Some(node.span)
}
