//! Protobuf messages as JSON.

use prost_reflect::{DynamicMessage, SerializeOptions};

/// With the .proto file's own field names, and with fields that hold their default value: a model
/// cannot know what an absent field means.
pub fn message_to_json(message: &DynamicMessage) -> serde_json::Result<Vec<u8>> {
    let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
    let mut serializer = serde_json::Serializer::new(Vec::new());
    message.serialize_with_options(&mut serializer, &options)?;
    Ok(serializer.into_inner())
}
