//! The blocks of a tool's result, and the text in them.

use std::fmt;

use serde::Deserializer;
use serde::de::Visitor;

use crate::protocol::{Json, Object, apps, text_block};

pub fn blocks(result: &Object) -> impl Iterator<Item = Json> + use<> {
    result.get("content").and_then(Json::items).unwrap_or_default()
}

/// A block that a model reads: text, or an embedded resource that is text.
pub struct TextBlock {
    /// A JSON string, unless the block is malformed.
    text: Json,
    /// The members of an embedded resource.
    resource: Option<Object>,
}

impl TextBlock {
    /// `None` for any other block, such as an image or a link.
    pub fn of(block: &Json) -> Option<Self> {
        let Ok(members) = block.object() else {
            // A client may still read it, so it must not escape the cap.
            return Some(Self { text: block.clone(), resource: None });
        };
        match &*members.text("type")? {
            "text" => Some(Self { text: members.get("text")?.clone(), resource: None }),
            "resource" => {
                let resource = members.object("resource")?;
                let text = resource.get("text").filter(|text| !text.is_null())?.clone();
                // A client shows an app's page, and no model reads it.
                let is_app = resource.text("uri").is_some_and(|uri| apps::is_page(&uri));
                (!is_app).then_some(Self { text, resource: Some(resource) })
            }
            _ => None,
        }
    }

    pub fn text(&self) -> String {
        let mut reader = serde_json::Deserializer::from_slice(self.text.as_bytes());
        reader.deserialize_bytes(LossyText).unwrap_or_else(|_| self.text.to_string())
    }

    /// The URI of an embedded resource.
    pub fn uri(&self) -> Option<String> {
        Some(self.resource.as_ref()?.text("uri")?.into_owned())
    }

    /// A block of the same kind, with other text.
    pub fn with_text(self, text: &str) -> Json {
        let Some(resource) = self.resource else { return text_block(text) };
        Object::new().with("type", "resource").with("resource", resource.with("text", text)).into()
    }
}

/// Whether `text` is a JSON object or list.
pub fn is_json(text: &str) -> bool {
    text.trim_ascii_start().starts_with(['{', '[']) && Json::is_valid(text)
}

/// Reads a string even if it has half a surrogate pair, as one does that JavaScript has cut.
struct LossyText;

impl Visitor<'_> for LossyText {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}
