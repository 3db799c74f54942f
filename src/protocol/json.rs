//! JSON that stays bytes.
//!
//! An [`Object`] is split one level deep and its members are slices of the buffer they arrived
//! in, so unknown fields and number spellings pass through a rewrite untouched.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::parts::parts;

/// How deep arrays and objects may nest in a message.
pub const MAX_DEPTH: usize = 128;
/// A server that is written in Rust may take the text under this key for the object around it.
const UNWRAPPED: &str = "$serde_json::private::RawValue";

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("not valid JSON: {0}")]
    Syntax(String),
    #[error("JSON nests more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("expected a JSON object")]
    NotAnObject,
    #[error("the key {0:?} appears twice")]
    DuplicateKey(String),
    #[error("the key {UNWRAPPED:?} is reserved; rename it")]
    ReservedKey,
}

/// The text of one valid JSON value. Cloning shares the bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Json(Bytes);

impl Json {
    pub const NULL: Self = Self::literal("null");
    pub const TRUE: Self = Self::literal("true");
    pub const EMPTY_OBJECT: Self = Self::literal("{}");

    /// `text` must be valid JSON.
    pub const fn literal(text: &'static str) -> Self {
        Self(Bytes::from_static(text.as_bytes()))
    }

    /// Checks bytes from outside.
    pub fn parse(bytes: Bytes) -> Result<Self, JsonError> {
        Ok(Self(bytes.slice_ref(checked(&bytes)?)))
    }

    pub fn of<T: Serialize + ?Sized>(value: &T) -> Self {
        // Only a map with keys that are not text fails to serialize, and no caller has one.
        serde_json::to_vec(value).map_or(Self::NULL, |bytes| Self(bytes.into()))
    }

    pub fn array(items: impl IntoIterator<Item = Json>) -> Self {
        let mut out = vec![b'['];
        for item in items {
            if out.len() > 1 {
                out.push(b',');
            }
            out.extend_from_slice(&item.0);
        }
        out.push(b']');
        Self(out.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn into_bytes(self) -> Bytes {
        self.0
    }

    /// A copy that does not keep the whole message it was cut from in memory.
    pub fn detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }

    pub fn is_null(&self) -> bool {
        *self == Self::NULL
    }

    pub fn is_object(&self) -> bool {
        self.0.starts_with(b"{")
    }

    pub fn is_array(&self) -> bool {
        self.0.starts_with(b"[")
    }

    pub fn is_string(&self) -> bool {
        self.0.starts_with(b"\"")
    }

    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        serde_json::from_slice(&self.0).ok()
    }

    pub fn as_str(&self) -> Option<Cow<'_, str>> {
        match &self.0[..] {
            [b'"', text @ .., b'"'] if !text.contains(&b'\\') => {
                str::from_utf8(text).ok().map(Cow::Borrowed)
            }
            _ => self.read::<String>().map(Cow::Owned),
        }
    }

    pub fn object(&self) -> Result<Object, JsonError> {
        Object::split(&self.0, &self.0)
    }

    pub fn items(&self) -> Option<Vec<Json>> {
        self.is_array().then(|| parts(&self.0).map(|item| Self(self.0.slice_ref(item))).collect())
    }

    /// Refuses, at any depth, the keys that two readers could each take in their own way.
    pub fn check_keys(&self) -> Result<(), JsonError> {
        match self.0.first() {
            Some(b'{') => self.object()?.iter().try_for_each(|(key, value)| match &*key {
                UNWRAPPED => Err(JsonError::ReservedKey),
                _ => value.check_keys(),
            }),
            Some(b'[') => self.items().iter().flatten().try_for_each(Self::check_keys),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        object.to_json()
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::of(text)
    }
}

impl From<u64> for Json {
    fn from(number: u64) -> Self {
        Self(Bytes::copy_from_slice(itoa::Buffer::new().format(number).as_bytes()))
    }
}

/// A JSON object with distinct keys, in their original order.
#[derive(Clone, Default, PartialEq)]
pub struct Object {
    /// Keys are held unescaped, so that two spellings of one key are one key.
    members: Vec<(Bytes, Json)>,
}

impl Object {
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks and splits bytes from outside.
    pub fn parse(bytes: &Bytes) -> Result<Self, JsonError> {
        Self::split(bytes, checked(bytes)?)
    }

    /// `value` is valid JSON within `buffer`.
    fn split(buffer: &Bytes, value: &[u8]) -> Result<Self, JsonError> {
        if !value.starts_with(b"{") {
            return Err(JsonError::NotAnObject);
        }
        let (mut parts, mut members) = (parts(value), Vec::new());
        while let (Some(key), Some(value)) = (parts.next(), parts.next()) {
            let key = match key {
                [b'"', plain @ .., b'"'] if is_plain(plain) => buffer.slice_ref(plain),
                escaped => serde_json::from_slice::<String>(escaped).map_err(syntax)?.into(),
            };
            members.push((key, Json(buffer.slice_ref(value))));
        }
        match repeated_key(&members) {
            Some(key) => Err(JsonError::DuplicateKey(key_text(key).into())),
            None => Ok(Self { members }),
        }
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.members.iter().position(|(name, _)| name == key.as_bytes())
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.position(key).map(|at| &self.members[at].1)
    }

    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.as_str()
    }

    /// The member `key`, if it is a well-formed object.
    pub fn object(&self, key: &str) -> Option<Object> {
        self.get(key)?.object().ok()
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| !value.is_null())
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key) == Some(&Json::TRUE)
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<Json>) {
        self.put(Bytes::from_static(key.as_bytes()), value.into());
    }

    /// [`Object::set`] for a key that is only known at run time.
    pub fn insert(&mut self, key: &str, value: impl Into<Json>) {
        self.put(Bytes::copy_from_slice(key.as_bytes()), value.into());
    }

    fn put(&mut self, key: Bytes, value: Json) {
        match self.members.iter_mut().find(|(name, _)| *name == key) {
            Some(member) => member.1 = value,
            None => self.members.push((key, value)),
        }
    }

    /// [`Object::insert`] for a key that is known to be new, without the search.
    pub fn push(&mut self, key: &str, value: impl Into<Json>) {
        self.members.push((Bytes::copy_from_slice(key.as_bytes()), value.into()));
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.members.retain(|(key, _)| keep(key_text(key)));
    }

    pub fn with(mut self, key: &'static str, value: impl Into<Json>) -> Self {
        self.set(key, value);
        self
    }

    pub fn remove(&mut self, key: &str) -> Option<Json> {
        self.position(key).map(|at| self.members.remove(at).1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Cow<'_, str>, &Json)> {
        self.members.iter().map(|(key, value)| (key_text(key).into(), value))
    }

    /// The written length, unless a key needs escapes.
    pub fn size_hint(&self) -> usize {
        let members = self.members.iter().map(|(key, value)| key.len() + value.0.len() + 4);
        1 + members.sum::<usize>().max(1)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        for (at, (key, value)) in self.members.iter().enumerate() {
            if at > 0 {
                out.push(b',');
            }
            if is_plain(key) {
                out.push(b'"');
                out.extend_from_slice(key);
                out.push(b'"');
            } else {
                out.extend_from_slice(&Json::of(key_text(key)).0);
            }
            out.push(b':');
            out.extend_from_slice(&value.0);
        }
        out.push(b'}');
    }

    pub fn to_json(&self) -> Json {
        let mut out = Vec::with_capacity(self.size_hint());
        self.write(&mut out);
        Json(out.into())
    }
}

/// The keys must be distinct, as those of another object or map are.
impl<K: AsRef<str>> FromIterator<(K, Json)> for Object {
    fn from_iter<I: IntoIterator<Item = (K, Json)>>(members: I) -> Self {
        let owned = |key: K| Bytes::copy_from_slice(key.as_ref().as_bytes());
        Self { members: members.into_iter().map(|(key, value)| (owned(key), value)).collect() }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_json().fmt(f)
    }
}

/// Whether text is the same in JSON's quotes as it is without them.
fn is_plain(text: &[u8]) -> bool {
    // Not `all`: without an early exit, many bytes are tested at once.
    text.iter().fold(true, |plain, &byte| plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\'))
}

fn key_text(key: &[u8]) -> &str {
    str::from_utf8(key).unwrap_or_default()
}

/// The one value that `bytes` hold. Only here is JSON checked; what is cut from it is not again.
fn checked(bytes: &[u8]) -> Result<&[u8], JsonError> {
    check_depth(bytes)?;
    let text = str::from_utf8(bytes).map_err(syntax)?;
    serde_json::from_str::<IgnoredAny>(text).map_err(syntax)?;
    Ok(bytes.trim_ascii())
}

fn repeated_key(members: &[(Bytes, Json)]) -> Option<&Bytes> {
    let keys = members.iter().map(|(key, _)| key);
    if members.len() <= 16 {
        let seen_before = |at: usize, key| members[..at].iter().any(|(other, _)| other == key);
        return keys.enumerate().find(|&(at, key)| seen_before(at, key)).map(|(_, key)| key);
    }
    let mut seen = HashSet::new();
    keys.into_iter().find(|&key| !seen.insert(key))
}

/// serde_json skips over ignored values without counting their depth, so it is counted here.
fn check_depth(bytes: &[u8]) -> Result<(), JsonError> {
    if memchr::memchr2_iter(b'{', b'[', bytes).nth(MAX_DEPTH).is_none() {
        return Ok(());
    }
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    for &byte in bytes {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'{' | b'[' if depth == MAX_DEPTH => return Err(JsonError::TooDeep),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

fn syntax(error: impl fmt::Display) -> JsonError {
    JsonError::Syntax(error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Object, JsonError> {
        Object::parse(&Bytes::copy_from_slice(text.as_bytes()))
    }

    #[test]
    fn a_rewrite_keeps_unknown_fields_and_number_spellings() {
        let mut object =
            parse(r#"{"a\"b":1.0e400,"name":"x","n":123456789012345678901234}"#).unwrap();
        object.set("name", "y");
        let expected = r#"{"a\"b":1.0e400,"name":"y","n":123456789012345678901234}"#;
        assert_eq!(object.to_json().to_string(), expected);
    }

    #[test]
    fn two_spellings_of_a_key_are_a_duplicate() {
        let twice = parse(r#"{"name":1,"n\u0061me":2}"#);
        assert!(matches!(twice, Err(JsonError::DuplicateKey(key)) if key == "name"));
        let nested = Json::literal(r#"{"a":[{"b":1,"b":2}]}"#).check_keys();
        assert!(matches!(nested, Err(JsonError::DuplicateKey(key)) if key == "b"));
    }

    #[test]
    fn depth_is_limited_but_brackets_in_strings_do_not_count() {
        let nested = |depth| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
        assert!(parse(&nested(MAX_DEPTH - 1)).is_ok());
        assert!(matches!(parse(&nested(MAX_DEPTH)), Err(JsonError::TooDeep)));
        assert!(parse(&format!(r#"{{"a":"\"{}"}}"#, "[".repeat(500))).is_ok());
    }
}
