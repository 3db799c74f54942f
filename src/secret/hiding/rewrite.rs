//! Replacing what a matcher finds with the marker. The JSON stays valid, and keeps its other bytes.

use std::collections::HashMap;
use std::ops::Range;

use super::matcher::Matcher;
use crate::protocol::{Json, Object};
use crate::secret::value::HIDDEN;

/// Rewrites one message or value.
pub struct Rewriter<'a> {
    matcher: &'a Matcher,
    /// How many times it has written the marker.
    pub count: u64,
    /// For each key with the marker in it, a number for each of the keys that it stands for.
    hidden_keys: HashMap<Vec<u8>, HashMap<Vec<u8>, usize>>,
}

/// Where in an MCP message a value stands. The same names mean nothing in a tool's own data.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// A result, or the parameters of a notification or a question.
    Top,
    /// A result's `inputRequests`, and one of them.
    InputRequests,
    InputRequest,
    /// A message of a prompt or a sampling request.
    Message,
    Block,
    Resource,
    Data,
}

impl Place {
    /// The place of `object`'s member `key`. `None` for what is opaque, and never rewritten.
    fn of_member(self, object: &Object, key: &str) -> Option<Self> {
        let is_binary = || matches!(object.text("type").as_deref(), Some("image" | "audio"));
        Some(match (self, key) {
            (Self::Top, "nextCursor" | "requestState") | (Self::Resource, "blob") => return None,
            (Self::Block, "data") if is_binary() => return None,
            (Self::Top | Self::Message | Self::Block, "content") => Self::Block,
            (Self::Top, "contents") | (Self::Block, "resource") => Self::Resource,
            (Self::Top, "messages") => Self::Message,
            (Self::Top, "inputRequests") => Self::InputRequests,
            (Self::InputRequests, _) => Self::InputRequest,
            (Self::InputRequest, "params") => Self::Top,
            _ => Self::Data,
        })
    }
}

impl<'a> Rewriter<'a> {
    pub fn new(matcher: &'a Matcher) -> Self {
        Self { matcher, count: 0, hidden_keys: HashMap::new() }
    }

    pub fn message(&mut self, message: &Object) -> Object {
        self.members(Place::Top, message)
    }

    fn members(&mut self, place: Place, object: &Object) -> Object {
        let mut rewritten = Object::new();
        for (key, value) in object.iter() {
            let value = match place.of_member(object, key) {
                Some(inner) => self.value(inner, value),
                None => value.clone(),
            };
            let found = self.matcher.find(key.as_bytes());
            rewritten.push(&String::from_utf8_lossy(&self.key(key.as_bytes(), &found)), value);
        }
        rewritten
    }

    fn value(&mut self, place: Place, value: &Json) -> Json {
        if place == Place::Data {
            return self.data(value);
        }
        let count_before = self.count;
        let rewritten = if let Some(items) = value.items() {
            Json::array(items.iter().map(|item| self.value(place, item)))
        } else if let Ok(object) = value.object() {
            self.members(place, &object).into()
        } else {
            self.data(value)
        };
        if self.count == count_before { value.clone() } else { rewritten }
    }

    /// Rewrites every string, key and number of a value, in one pass whatever its depth.
    pub fn data(&mut self, value: &Json) -> Json {
        let count_before = self.count;
        let mut rest = value.as_bytes();
        let mut out = Vec::with_capacity(rest.len());
        while !rest.is_empty() {
            let (token, after) = rest.split_at(token_length(rest));
            match token {
                [b'"', text @ .., b'"'] => {
                    let found = self.matcher.find_in_string(text);
                    let is_key = after.trim_ascii_start().starts_with(b":");
                    out.push(b'"');
                    out.extend(if is_key {
                        self.key(text, &found)
                    } else {
                        self.text(text, &found)
                    });
                    out.push(b'"');
                }
                [b'-' | b'0'..=b'9', ..] if !self.matcher.find(token).is_empty() => {
                    self.count += 1;
                    out.extend_from_slice(Json::from(HIDDEN).as_bytes());
                }
                _ => out.extend_from_slice(token),
            }
            rest = after;
        }
        if self.count == count_before {
            return value.clone();
        }
        Json::parse(out.into()).unwrap_or_else(|_| HIDDEN.into())
    }

    fn text(&mut self, text: &[u8], found: &[Range<usize>]) -> Vec<u8> {
        self.count += found.len() as u64;
        replace_ranges(text, found, HIDDEN)
    }

    /// Keys that differ only in their credentials are numbered, or one would replace the other.
    fn key(&mut self, key: &[u8], found: &[Range<usize>]) -> Vec<u8> {
        let mut hidden = self.text(key, found);
        if found.is_empty() {
            return hidden;
        }
        let numbers = self.hidden_keys.entry(hidden.clone()).or_default();
        let next_number = numbers.len() + 1;
        let number = *numbers.entry(key.to_vec()).or_insert(next_number);
        if number > 1 {
            hidden.extend_from_slice(format!(" ({number})").as_bytes());
        }
        hidden
    }
}

/// `ranges` are in order, and do not overlap.
pub fn replace_ranges(text: &[u8], ranges: &[Range<usize>], replacement: &str) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    let mut copied_until = 0;
    for range in ranges {
        out.extend_from_slice(&text[copied_until..range.start]);
        out.extend_from_slice(replacement.as_bytes());
        copied_until = range.end;
    }
    out.extend_from_slice(&text[copied_until..]);
    out
}

/// The length of the string or number that valid JSON starts with. Any other byte stands alone.
fn token_length(json: &[u8]) -> usize {
    match json {
        [b'"', ..] => {
            let mut at = 1;
            while let Some(&byte) = json.get(at) {
                match byte {
                    b'"' => return at + 1,
                    b'\\' => at += 2,
                    _ => at += 1,
                }
            }
            json.len()
        }
        [b'-' | b'0'..=b'9', ..] => {
            json.iter().take_while(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte)).count()
        }
        _ => 1,
    }
}
