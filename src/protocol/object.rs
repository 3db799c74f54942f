//! A JSON object, split one level deep.
//!
//! Its members are slices of the buffer they arrived in, so unknown fields and number spellings
//! pass through a rewrite untouched.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::fmt;

use bytes::Bytes;

use super::json::{Json, JsonError, checked, syntax};
use super::parts::{is_plain, parts};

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
    pub(super) fn split(buffer: &Bytes, value: &[u8]) -> Result<Self, JsonError> {
        let mut members = Vec::new();
        each_member(value, |key, value| {
            let key = match key {
                Cow::Borrowed(plain) => buffer.slice_ref(plain),
                Cow::Owned(unescaped) => unescaped.into(),
            };
            members.push((key, Json(buffer.slice_ref(value))));
            Ok(())
        })?;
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

    /// A copy that takes one more member without growing.
    pub fn copy_with_room(&self) -> Self {
        let mut members = Vec::with_capacity(self.members.len() + 1);
        members.extend_from_slice(&self.members);
        Self { members }
    }

    pub fn remove(&mut self, key: &str) -> Option<Json> {
        self.position(key).map(|at| self.members.remove(at).1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Json)> {
        self.members.iter().map(|(key, value)| (key_text(key), value))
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

/// The members `wanted` of an object from outside, for less than splitting all of it would cost.
pub fn pick<const N: usize>(
    bytes: &Bytes,
    wanted: [&str; N],
) -> Result<[Option<Json>; N], JsonError> {
    let (mut found, mut others) = ([const { None }; N], BTreeSet::new());
    each_member(checked(bytes)?, |key, value| {
        let is_new = match wanted.iter().position(|name| name.as_bytes() == &*key) {
            Some(at) => found[at].replace(Json(bytes.slice_ref(value))).is_none(),
            None => others.insert(key.clone()),
        };
        if is_new { Ok(()) } else { Err(JsonError::DuplicateKey(key_text(&key).into())) }
    })?;
    Ok(found)
}

/// `object` is valid JSON. Keys are given unescaped.
fn each_member<'a>(
    object: &'a [u8],
    mut take: impl FnMut(Cow<'a, [u8]>, &'a [u8]) -> Result<(), JsonError>,
) -> Result<(), JsonError> {
    if !object.starts_with(b"{") {
        return Err(JsonError::NotAnObject);
    }
    let mut parts = parts(object);
    while !parts.is_over() {
        let key = match parts.plain_key() {
            Some(plain) => Cow::Borrowed(plain),
            None => {
                let escaped = parts.next().unwrap_or_default();
                serde_json::from_slice::<String>(escaped).map_err(syntax)?.into_bytes().into()
            }
        };
        take(key, parts.next().unwrap_or_default())?;
    }
    Ok(())
}

fn key_text(key: &[u8]) -> &str {
    str::from_utf8(key).unwrap_or_default()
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::json::MAX_DEPTH;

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
