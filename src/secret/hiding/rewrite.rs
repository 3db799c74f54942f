//! Replacing what a matcher finds with the marker. The JSON stays valid, and keeps its other bytes.

use std::collections::HashMap;
use std::ops::Range;

use super::matcher::Matcher;
use crate::protocol::{Json, Object};
use crate::secret::value::HIDDEN;

/// MCP's own structure is less deep. Each level costs a pass and a copy, and what lies deeper is
/// rewritten as data, in one.
const MAX_STRUCTURE_DEPTH: usize = 12;
/// Keys past this many are not remembered, and each gets a number of its own.
const MAX_HIDDEN_KEYS: usize = 10_000;

/// Rewrites one message or value.
pub struct Rewriter<'a> {
    matcher: &'a Matcher,
    /// How many times it has written the marker.
    pub count: u64,
    /// For each key with the marker in it, a number for each of the keys that it stands for.
    hidden_keys: HashMap<Vec<u8>, HashMap<Vec<u8>, usize>>,
    /// How many keys `hidden_keys` has numbers for.
    hidden_key_count: usize,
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
        Self { matcher, count: 0, hidden_keys: HashMap::new(), hidden_key_count: 0 }
    }

    pub fn message(&mut self, message: &Object) -> Object {
        self.members(Place::Top, message, 0)
    }

    fn members(&mut self, place: Place, object: &Object, depth: usize) -> Object {
        let mut rewritten = Object::new();
        for (key, value) in object.iter() {
            let value = match place.of_member(object, key) {
                Some(inner) => self.value(inner, value, depth + 1),
                None => value.clone(),
            };
            let found = self.matcher.find(key.as_bytes());
            rewritten.push(&String::from_utf8_lossy(&self.key(key.as_bytes(), &found)), value);
        }
        rewritten
    }

    fn value(&mut self, place: Place, value: &Json, depth: usize) -> Json {
        if !self.matcher.may_match(value.as_bytes()) {
            return value.clone();
        }
        if place == Place::Data || depth > MAX_STRUCTURE_DEPTH {
            return self.data(value);
        }
        let count_before = self.count;
        let rewritten = if let Some(items) = value.items() {
            Json::array(items.map(|item| self.value(place, &item, depth + 1)))
        } else if let Ok(object) = value.small_object() {
            self.members(place, &object, depth).into()
        } else {
            // Also an object that cannot be split: as data, no part of it is left alone.
            self.data(value)
        };
        if self.count == count_before { value.clone() } else { rewritten }
    }

    /// Rewrites every string, key and number of a value, in one pass whatever its depth.
    pub fn data(&mut self, value: &Json) -> Json {
        let json = value.as_bytes();
        // Nothing is copied until there is something to replace.
        let mut out = Vec::new();
        let mut copied_until = 0;
        let mut at = 0;
        while at < json.len() {
            let (token, after) = json[at..].split_at(token_length(&json[at..]));
            let (start, end) = (at, at + token.len());
            at = end;
            let found = match token {
                [b'"', text @ .., b'"'] => self.matcher.find_in_string(text),
                [b'-' | b'0'..=b'9', ..] => self.matcher.find(token),
                _ => continue,
            };
            if found.is_empty() {
                continue;
            }
            out.reserve(json.len() - copied_until);
            out.extend_from_slice(&json[copied_until..start]);
            out.push(b'"');
            match token {
                [b'"', key @ .., b'"'] if after.trim_ascii_start().starts_with(b":") => {
                    out.extend(self.key(key, &found));
                }
                [b'"', text @ .., b'"'] => {
                    self.count += found.len() as u64;
                    push_replaced(text, &found, HIDDEN, &mut out);
                }
                _ => {
                    self.count += 1;
                    out.extend_from_slice(HIDDEN.as_bytes());
                }
            }
            out.push(b'"');
            copied_until = end;
        }
        if out.is_empty() {
            return value.clone();
        }
        out.extend_from_slice(&json[copied_until..]);
        Json::parse(out.into()).unwrap_or_else(|_| HIDDEN.into())
    }

    /// Keys that differ only in their credentials are numbered, or one would replace the other.
    fn key(&mut self, key: &[u8], found: &[Range<usize>]) -> Vec<u8> {
        let mut hidden = Vec::new();
        push_replaced(key, found, HIDDEN, &mut hidden);
        if found.is_empty() {
            return hidden;
        }
        self.count += found.len() as u64;
        let number = self.key_number(&hidden, key);
        if number > 1 {
            hidden.extend_from_slice(format!(" ({number})").as_bytes());
        }
        hidden
    }

    fn key_number(&mut self, hidden: &[u8], key: &[u8]) -> usize {
        if let Some(&number) = self.hidden_keys.get(hidden).and_then(|numbers| numbers.get(key)) {
            return number;
        }
        if self.hidden_key_count == MAX_HIDDEN_KEYS {
            // It has grown with every key, so no earlier one has this number.
            return self.count as usize;
        }
        self.hidden_key_count += 1;
        let numbers = self.hidden_keys.entry(hidden.into()).or_default();
        let number = numbers.len() + 1;
        numbers.insert(key.into(), number);
        number
    }
}

/// Appends `text` with `ranges` replaced. They are in order, and do not overlap.
pub fn push_replaced(text: &[u8], ranges: &[Range<usize>], replacement: &str, out: &mut Vec<u8>) {
    let mut copied_until = 0;
    for range in ranges {
        out.extend_from_slice(&text[copied_until..range.start]);
        out.extend_from_slice(replacement.as_bytes());
        copied_until = range.end;
    }
    out.extend_from_slice(&text[copied_until..]);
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
