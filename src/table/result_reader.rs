//! The definition of the gateway's own tool, which reads a result that was cut.

use serde_json::json;

use super::entry::Entry;
use super::scope::Scope;
use crate::protocol::Json;

pub const RESULT_READER: &str = "remora_read_result";

/// The reader's definition, if one of a list's `entries` has a cap. A tool of its name is then removed.
pub fn make_way_for_reader(
    entries: &mut Vec<&Entry>,
    scope: &Scope,
    has_apps: bool,
) -> Option<Json> {
    if !entries.iter().any(|entry| entry.needs_reader(has_apps)) {
        return None;
    }
    entries.retain(|entry| entry.name_at(scope) != RESULT_READER);
    Some(result_reader())
}

pub fn result_reader() -> Json {
    Json::of(&json!({
        "name": RESULT_READER,
        "description": "Read more of a tool's result that was truncated. Give `offset` to read on, or `select` or `find` to get only what you need. The tool is not run again.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "handle": {"type": "string", "description": "From the truncated result"},
                "offset": {"type": "integer", "minimum": 0, "description": "Where to start, in bytes: the last `next_offset`. With `select` or `find`, it counts in what they give"},
                "select": {"type": "string", "description": "A gjson path into JSON, such as `items.#.{id,title}`, `items.#(state==\"open\")#.id`, `items.0`, or `items.#` for a count"},
                "find": {"type": "string", "description": "Plain text to look for. Gives the lines around each match, with their offsets"},
            },
            "required": ["handle"],
            "additionalProperties": false,
        },
        "annotations": {"readOnlyHint": true, "idempotentHint": true, "openWorldHint": false},
    }))
}
