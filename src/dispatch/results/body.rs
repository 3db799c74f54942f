//! All that a model reads of a result, as one text.

use std::ops::Range;

use serde_json::Value;

use super::blocks::{TextBlock, is_json};
use crate::protocol::Json;

#[derive(Default)]
pub struct Body {
    /// The text of the blocks, with a line break between each two.
    pub text: String,
    /// Where in `text` the blocks are that are JSON.
    pub json_blocks: Vec<Range<usize>>,
    /// The result's `structuredContent`.
    pub structured: Option<Json>,
}

impl Body {
    pub fn of_text(text: String) -> Self {
        let mut body = Self::default();
        body.push(text);
        body
    }

    /// Also returns how many bytes of text the blocks have.
    pub fn of_blocks(blocks: impl Iterator<Item = Json>) -> (Self, usize) {
        let mut body = Self::default();
        let mut size = 0;
        for (index, block) in blocks.filter_map(|block| TextBlock::of(&block)).enumerate() {
            // Only the first block keeps its kind, so a later resource has to say which it is.
            if index > 0
                && let Some(uri) = block.uri()
            {
                body.push(format!("Resource {uri}:"));
            }
            let text = block.text();
            size += text.len();
            body.push(text);
        }
        (body, size)
    }

    fn push(&mut self, text: String) {
        let length = text.len();
        let is_json = is_json(&text);
        if self.text.is_empty() {
            self.text = text;
        } else {
            self.text.push('\n');
            self.text.push_str(&text);
        }
        if is_json {
            self.json_blocks.push(self.text.len() - length..self.text.len());
        }
    }

    /// Keeps a copy of `structured`. It follows the text too, unless that says the same already.
    pub fn add_structured(&mut self, structured: &Json) {
        if structured.as_bytes() == self.text.as_bytes() {
            return;
        }
        if !self.is_repeated_by(structured) {
            if !self.text.is_empty() {
                self.text.push('\n');
            }
            self.text.push_str(&String::from_utf8_lossy(structured.as_bytes()));
        }
        self.structured = Some(structured.detached());
    }

    /// Servers write the value itself, its text, or each item of a list as a block.
    fn is_repeated_by(&self, structured: &Json) -> bool {
        let value = wrapped_value(structured).unwrap_or_else(|| structured.clone());
        if value.is_string() {
            return value.as_str().is_some_and(|text| text == self.text);
        }
        let first = self.json_blocks().next().unwrap_or(&self.text);
        let written = [Json::parse(first.to_owned().into()).ok(), self.list_of_json_blocks()];
        written.iter().flatten().any(|json| is_same(json, &value) || is_same(json, structured))
    }

    pub fn json_blocks(&self) -> impl Iterator<Item = &str> {
        self.json_blocks.iter().map(|range| &self.text[range.clone()])
    }

    /// `None` unless there are several.
    pub fn list_of_json_blocks(&self) -> Option<Json> {
        let items =
            self.json_blocks().filter_map(|block| Json::parse(block.to_owned().into()).ok());
        (self.json_blocks.len() > 1).then(|| Json::array(items))
    }

    pub fn shrink_to_fit(&mut self) {
        self.text.shrink_to_fit();
        self.json_blocks.shrink_to_fit();
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        let structured = self.structured.as_ref().map_or(0, |value| value.as_bytes().len());
        self.text.len() + size_of_val(&self.json_blocks[..]) + structured
    }
}

/// `structuredContent` is mostly an object, so servers put any other value under `result`.
pub fn wrapped_value(structured: &Json) -> Option<Json> {
    let members = structured.small_object().ok().filter(|members| members.len() == 1)?;
    members.get("result").cloned()
}

/// Whether two values differ only in spelling. Of very many values, only the spacing may differ.
fn is_same(one: &Json, other: &Json) -> bool {
    if one.compact() == other.compact() {
        return true;
    }
    if one.has_too_many_values() || other.has_too_many_values() {
        return false;
    }
    one.read::<Value>().is_some_and(|one| other.read() == Some(one))
}
