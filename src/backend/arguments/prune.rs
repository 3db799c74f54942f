//! Removes from a server's schema what the validator could not apply at a bounded cost. The server
//! is left to check that.

use std::collections::HashSet;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::shape::look_up;

/// How many schemas one `$ref` may apply to a single value, and how deep they may nest. A few
/// lines of references could otherwise keep the validator busy for ever.
const MAX_APPLIED_SCHEMAS: usize = 4096;
const MAX_APPLIED_DEPTH: usize = 64;
/// For all of a schema's references together.
const MAX_TOTAL_APPLIED_SCHEMAS: usize = 500_000;
/// Each distinct one is compiled, and kept.
const MAX_PATTERNS: usize = 256;
/// The keywords whose schemas apply to the same value as the schema that holds them.
const IN_PLACE_KEYWORDS: [&str; 7] = ["allOf", "anyOf", "oneOf", "not", "if", "then", "else"];
/// The same, for those that hold a schema for each of some names.
const NAMED_IN_PLACE_KEYWORDS: [&str; 2] = ["dependentSchemas", "dependencies"];
/// With these, a reference could lead elsewhere than [`look_up`] says.
const REBASING_KEYWORDS: [&str; 4] = ["$id", "id", "$dynamicRef", "$recursiveRef"];

/// What a part of a schema is. A property that is called `default` is still a schema.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// One, or a list of them.
    Schema,
    SchemasByName,
    Data,
}

impl Part {
    fn of_member(self, key: &str) -> Self {
        match (self, key) {
            (Self::SchemasByName, _) => Self::Schema,
            (Self::Data, _) | (_, "default" | "examples" | "const" | "enum") => Self::Data,
            (_, "properties" | "patternProperties" | "$defs" | "definitions") => {
                Self::SchemasByName
            }
            _ if NAMED_IN_PLACE_KEYWORDS.contains(&key) => Self::SchemasByName,
            _ => Self::Schema,
        }
    }
}

pub struct Pruned {
    pub schema: Value,
    /// At most this many references, one after the other, apply to a single value.
    pub reference_depth: usize,
}

pub fn pruned(root: &Value) -> Pruned {
    let mut schema = root.clone();
    let mut pruner = Pruner { root, applied: 0, deepest: 0, patterns: HashSet::new() };
    pruner.prune(&mut schema, Part::Schema);
    Pruned { schema, reference_depth: pruner.deepest }
}

/// Without `patternProperties`, its members would count as additional, and might be refused.
pub fn remove_pattern_properties(keywords: &mut Map<String, Value>) -> Option<Value> {
    keywords.shift_remove("additionalProperties");
    keywords.shift_remove("unevaluatedProperties");
    keywords.shift_remove("patternProperties")
}

struct Pruner<'a> {
    root: &'a Value,
    /// How many schemas the references so far apply.
    applied: usize,
    deepest: usize,
    patterns: HashSet<String>,
}

impl Pruner<'_> {
    /// `node` is a copy of a part of the root.
    fn prune(&mut self, node: &mut Value, part: Part) {
        if part == Part::Data {
            return;
        }
        if part == Part::Schema {
            self.prune_keywords(node);
        }
        match node {
            Value::Array(items) => {
                for item in items {
                    self.prune(item, Part::Schema);
                }
            }
            Value::Object(members) => {
                for (key, member) in members {
                    self.prune(member, part.of_member(key));
                }
            }
            _ => {}
        }
    }

    fn prune_keywords(&mut self, schema: &mut Value) {
        let limit = MAX_TOTAL_APPLIED_SCHEMAS.min(self.applied + MAX_APPLIED_SCHEMAS);
        let is_unusable = schema["$ref"].is_string() && !self.can_be_applied(schema, 0, limit);
        let Some(keywords) = schema.as_object_mut() else { return };
        keywords.retain(|keyword, value| match (keyword.as_str(), value.as_str()) {
            ("$ref", _) => !is_unusable,
            ("pattern", Some(pattern)) => self.has_room_for(pattern),
            (keyword, text) => text.is_none() || !REBASING_KEYWORDS.contains(&keyword),
        });
        if let Some(Value::Object(patterns)) = keywords.get("patternProperties")
            && !patterns.keys().all(|pattern| self.has_room_for(pattern))
        {
            remove_pattern_properties(keywords);
        }
    }

    fn has_room_for(&mut self, pattern: &str) -> bool {
        self.patterns.contains(pattern)
            || (self.patterns.len() < MAX_PATTERNS && self.patterns.insert(pattern.into()))
    }

    /// False if its references lead out of the root's schemas, form a circle, or are too many.
    fn can_be_applied(&mut self, schema: &Value, depth: usize, limit: usize) -> bool {
        self.applied += 1;
        if depth > MAX_APPLIED_DEPTH || self.applied > limit {
            return false;
        }
        self.deepest = self.deepest.max(depth);
        let mut target = None;
        if let Some(reference) = schema["$ref"].as_str() {
            target = look_up(self.root, reference).filter(|_| leads_to_schema(reference));
            if target.is_none() {
                return false;
            }
        }
        let listed = schema.as_array().into_iter().flatten();
        let in_place = IN_PLACE_KEYWORDS.iter().filter_map(|keyword| schema.get(keyword));
        let named =
            NAMED_IN_PLACE_KEYWORDS.iter().filter_map(|keyword| schema[keyword].as_object());
        let mut applied = listed.chain(in_place).chain(named.flat_map(Map::values)).chain(target);
        applied.all(|inner| self.can_be_applied(inner, depth + 1, limit))
    }
}

/// Only schemas are pruned, so nothing else may be used as one.
fn leads_to_schema(reference: &str) -> bool {
    let pointer = percent_decode_str(reference).decode_utf8_lossy();
    pointer.split('/').skip(1).fold(Part::Schema, Part::of_member) == Part::Schema
}
