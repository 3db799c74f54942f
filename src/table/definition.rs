//! Changes to the definitions that servers give, before clients see them.

use crate::backend::apply_hints;
use crate::config::Override;
use crate::protocol::{Json, Object};

/// A tool's definition as it is listed, with its `overrides` applied.
pub fn listed_tool(mut definition: Object, overrides: Option<&Override>) -> Object {
    // No client can ask for a task: it gets one by the extension, if the server so decides.
    definition.remove("execution");
    let mut schema = definition.object("inputSchema").unwrap_or_default();
    // A schema that needs no change keeps its bytes.
    let mut is_schema_changed = false;
    if !schema.has("type") {
        schema.set("type", "object");
        is_schema_changed = true;
    }
    if let Some(overrides) = overrides {
        if let Some(name) = &overrides.name {
            definition.set("name", name.as_str());
        }
        if let Some(description) = &overrides.description {
            definition.set("description", description.as_str());
        }
        let own_annotations = definition.object("annotations").unwrap_or_default();
        let annotations = apply_hints(overrides.annotations, own_annotations);
        if !annotations.is_empty() {
            definition.set("annotations", annotations);
        }
        for fixed in overrides.fixed_args.keys() {
            remove_property(&mut schema, fixed);
            is_schema_changed = true;
        }
    }
    if is_schema_changed {
        definition.set("inputSchema", schema);
    }
    definition
}

fn remove_property(schema: &mut Object, name: &str) {
    if let Some(mut properties) = schema.object("properties") {
        properties.remove(name);
        schema.set("properties", properties);
    }
    if let Some(required) = schema.get("required").and_then(Json::items) {
        let required = required.filter(|other| other.as_str().as_deref() != Some(name));
        schema.set("required", Json::array(required));
    }
}

/// A keyword at the root of a tool's input schema, for which some clients refuse a whole chat.
pub fn unportable_keyword(definition: &Json) -> Option<&'static str> {
    let schema = definition.object().ok()?.object("inputSchema")?;
    ["anyOf", "oneOf", "allOf"].into_iter().find(|keyword| schema.has(keyword))
}
