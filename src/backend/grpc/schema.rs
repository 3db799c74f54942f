//! A protobuf request message as a tool's input schema.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{Map, Value, json};

use crate::backend::arguments::{ArgumentAlias, DerivedSchema};
use crate::protocol::Json;

/// Past either of these limits, nested messages are only said to be objects.
const MAX_DEPTH: usize = 8;
const MAX_FIELDS: usize = 2000;
/// Comments and the names of enums and `oneof`s are repeated at each use. Past this many bytes of
/// them, and of the fields' own names, they are left out.
const MAX_TEXT_BYTES: usize = 256 << 10;

/// The schema has the .proto file's field names. Their camelCase JSON names are aliases.
pub fn message_schema(request: &MessageDescriptor) -> DerivedSchema {
    let mut converter = MessageConverter::default();
    let mut derived = DerivedSchema::new(Json::of(&converter.message(request)));
    derived.aliases = converter.aliases;
    derived
}

/// Converts descriptors to JSON Schema. Each method returns the schema of what it is given.
#[derive(Default)]
struct MessageConverter {
    /// The messages that are being converted, outermost first.
    ancestors: Vec<MessageDescriptor>,
    /// How many fields have been described so far.
    field_count: usize,
    /// How much counts towards `MAX_TEXT_BYTES` so far.
    text_bytes: usize,
    aliases: Vec<ArgumentAlias>,
}

impl MessageConverter {
    fn message(&mut self, message: &MessageDescriptor) -> Value {
        let is_recursive = self.ancestors.contains(message);
        let is_full = self.field_count > MAX_FIELDS || !self.has_room_for_text();
        if is_recursive || self.ancestors.len() == MAX_DEPTH || is_full {
            return json!({"type": "object", "description": format!("A {}.", message.name())});
        }
        self.ancestors.push(message.clone());
        self.field_count += message.fields().len();
        let mut properties = Map::new();
        for field in message.fields() {
            properties.insert(field.name().into(), self.field(&field));
            let (alias, name) = (field.json_name(), field.name());
            self.text_bytes += name.len() + alias.len();
            if alias != name {
                self.aliases.push(ArgumentAlias { alias: alias.into(), name: name.into() });
            }
        }
        self.ancestors.pop();

        let mut schema = json!({"type": "object", "properties": properties});
        // Whether a nested message is complete is left to the server.
        if self.ancestors.is_empty() {
            let required = message.fields().filter(FieldDescriptor::is_required);
            let required: Vec<_> = required.map(|field| field.name().to_owned()).collect();
            if !required.is_empty() {
                schema["required"] = required.into();
            }
        }
        schema
    }

    fn field(&mut self, field: &FieldDescriptor) -> Value {
        let mut schema = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                let values = self.field_type(entry.map_entry_value_field().kind());
                json!({"type": "object", "additionalProperties": values})
            }
            kind if field.is_list() => json!({"type": "array", "items": self.field_type(kind)}),
            kind => self.field_type(kind),
        };
        let mut sentences = Vec::new();
        let has_room = self.has_room_for_text();
        sentences.extend(has_room.then(|| source_comment(field)).flatten());
        sentences.extend(schema["description"].as_str().map(String::from));
        sentences.extend(has_room.then(|| oneof_advice(field)).flatten());
        self.text_bytes += sentences.iter().map(String::len).sum::<usize>();
        if !sentences.is_empty() {
            schema["description"] = sentences.join(" ").into();
        }
        schema
    }

    fn has_room_for_text(&self) -> bool {
        self.text_bytes <= MAX_TEXT_BYTES
    }

    fn field_type(&mut self, kind: Kind) -> Value {
        match kind {
            Kind::Double | Kind::Float => json!({"type": "number"}),
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => json!({"type": "integer"}),
            Kind::Uint32 | Kind::Fixed32 => json!({"type": "integer", "minimum": 0}),
            // Responses hold 64-bit integers as strings. If a caller sends one back in that form,
            // it is coerced.
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => json!({"type": "integer"}),
            Kind::Uint64 | Kind::Fixed64 => json!({"type": "integer", "minimum": 0}),
            Kind::Bool => json!({"type": "boolean"}),
            Kind::String => json!({"type": "string"}),
            Kind::Bytes => json!({"type": "string", "description": "In base64."}),
            Kind::Enum(choices) if choices.full_name() == "google.protobuf.NullValue" => {
                json!({"type": "null"})
            }
            Kind::Enum(_) if !self.has_room_for_text() => json!({"type": "string"}),
            Kind::Enum(choices) => {
                let names: Vec<_> = choices.values().map(|value| value.name().to_owned()).collect();
                self.text_bytes += names.iter().map(|name| name.len() + 3).sum::<usize>();
                json!({"type": "string", "enum": names})
            }
            Kind::Message(message) => {
                self.well_known_type(&message).unwrap_or_else(|| self.message(&message))
            }
        }
    }

    /// `None` unless `message` is one of those that have a JSON form of their own.
    fn well_known_type(&mut self, message: &MessageDescriptor) -> Option<Value> {
        let schema = match message.full_name().strip_prefix("google.protobuf.")? {
            "Timestamp" => json!({"type": "string", "format": "date-time"}),
            "Duration" => json!({"type": "string", "description": "In seconds, such as `1.5s`."}),
            "FieldMask" => json!({
                "type": "string",
                "description": "Field paths in camelCase, with commas between.",
            }),
            "Struct" => json!({"type": "object"}),
            "Any" => json!({
                "type": "object",
                "description": "A message, with its type's URL in `@type`.",
            }),
            "ListValue" => json!({"type": "array", "items": {}}),
            "Value" => json!({}),
            // A wrapper, such as `Int32Value`, is written as the value that it wraps.
            name if name.ends_with("Value") => {
                match message.get_field_by_name("value")?.kind() {
                    // No real wrapper holds a message, and this one might hold itself.
                    Kind::Message(_) => return None,
                    kind => self.field_type(kind),
                }
            }
            _ => return None,
        };
        Some(schema)
    }
}

/// For a field of a `oneof`, a sentence that names the fields which exclude each other.
fn oneof_advice(field: &FieldDescriptor) -> Option<String> {
    // A proto3 `optional` field is alone in a synthetic `oneof`.
    let oneof = field.containing_oneof().filter(|oneof| !oneof.is_synthetic())?;
    let names: Vec<_> = oneof.fields().map(|member| member.name().to_owned()).collect();
    Some(format!("Give at most one of: {}.", names.join(", ")))
}

/// What the .proto file says beside a field. Reflection rarely keeps it.
fn source_comment(field: &FieldDescriptor) -> Option<String> {
    let file = field.parent_message().parent_file();
    let locations = &file.file_descriptor_proto().source_code_info.as_ref()?.location;
    let location = locations.iter().find(|location| location.path == field.path())?;
    let text = location.leading_comments.as_ref().or(location.trailing_comments.as_ref())?;
    Some(text.split_whitespace().collect::<Vec<_>>().join(" "))
}
