//! A declared tool as `tools/list` shows it.

use http::Method;

use crate::config::Annotations;
use crate::protocol::{Json, Object};

/// An MCP `Tool`. Later `annotations` override earlier ones.
pub fn tool_definition(
    name: &str,
    description: Option<&str>,
    input_schema: Json,
    annotations: &[Annotations],
) -> Object {
    let mut tool = Object::new().with("name", name);
    if let Some(description) = description {
        tool.set("description", description);
    }
    tool.set("inputSchema", input_schema);
    let mut merged = Object::new();
    for layer in annotations {
        merged = apply_hints(*layer, merged);
    }
    if !merged.is_empty() {
        tool.set("annotations", merged);
    }
    tool
}

/// Sets the hints that `annotations` states on an MCP annotations object, and keeps its others.
pub fn apply_hints(annotations: Annotations, mut target: Object) -> Object {
    for (name, stated) in [
        ("readOnlyHint", annotations.read_only),
        ("destructiveHint", annotations.destructive),
        ("idempotentHint", annotations.idempotent),
        ("openWorldHint", annotations.open_world),
    ] {
        if let Some(value) = stated {
            target.set(name, Json::of(&value));
        }
    }
    target
}

/// What HTTP promises about a method. A POST may do anything, which is what clients assume of a
/// tool that is not read-only and has no other hints.
pub fn method_annotations(method: &Method) -> Annotations {
    let overwrites = [Method::PUT, Method::PATCH, Method::DELETE].contains(method);
    Annotations {
        read_only: Some(method.is_safe()),
        destructive: overwrites.then_some(true),
        idempotent: (overwrites && method.is_idempotent()).then_some(true),
        open_world: None,
    }
}
