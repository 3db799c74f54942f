//! A JSON object, split one level deep.
//!
//! Its members are slices of the buffer they arrived in, so unknown fields and number spellings
//! pass through a rewrite untouched.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::fmt;

use bytes::Bytes;

use super::json::{Json, JsonError, MAX_KEY_BYTES, MAX_VALUES, RAW_VALUE_KEY, validate};
use super::parts::{Parts, is_plain};
use super::tokens::{Token, tokens};

/// Up to this many members, comparing each key with the others costs less than hashing them.
const MAX_MEMBERS_TO_SCAN: usize = 16;
/// For the objects that MCP itself defines. They stay split while a call waits, and what that
/// takes is charged to nobody.
const MAX_SMALL_MEMBERS: usize = 256;
/// How much of a repeated key an error quotes.
const MAX_QUOTED_KEY_BYTES: usize = 200;

/// A JSON object with distinct keys, in their original order.
///
/// Objects in messages have few members, so a lookup is a linear search.
#[derive(Clone, Default, PartialEq)]
pub struct Object {
    members: Vec<Member>,
}

#[derive(Clone, PartialEq)]
struct Member {
    /// UTF-8 and unescaped, so that two spellings of one key are one key.
    key: Bytes,
    value: Json,
}

impl Object {
    pub fn new() -> Self {
        Self::default()
    }

    /// Validates and splits untrusted bytes.
    pub fn parse(bytes: &Bytes) -> Result<Self, JsonError> {
        Self::split(bytes, validate(bytes)?, MAX_VALUES)
    }

    /// `json` is valid JSON, and a slice of `buffer`.
    fn split(buffer: &Bytes, json: &[u8], max_members: usize) -> Result<Self, JsonError> {
        let mut members = Vec::new();
        visit_members(json, max_members, |key, value| {
            let key = match key {
                Cow::Borrowed(plain) => buffer.slice_ref(plain),
                Cow::Owned(unescaped) => unescaped.into(),
            };
            members.push(Member { key, value: Json::from_valid(buffer.slice_ref(value)) });
            Ok(())
        })?;
        match find_duplicate_key(&members) {
            Some(key) => Err(duplicate_key(key)),
            None => Ok(Self { members }),
        }
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.members.iter().position(|member| member.key == key.as_bytes())
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.position(key).map(|index| &self.members[index].value)
    }

    /// The member `key`, if it is a string.
    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.as_str()
    }

    /// The member `key`, if it is a well-formed object.
    pub fn object(&self, key: &str) -> Option<Object> {
        self.get(key)?.object().ok()
    }

    /// [`Object::object`] for one that is kept. See [`Json::small_object`].
    pub fn small_object(&self, key: &str) -> Option<Object> {
        self.get(key)?.small_object().ok()
    }

    /// Whether the member `key` is there and is not `null`.
    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| !value.is_null())
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key) == Some(&Json::TRUE)
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Replaces the member `key` in its place, or adds it at the end. The key is not copied.
    pub fn set(&mut self, key: &'static str, value: impl Into<Json>) {
        self.replace_or_push(Bytes::from_static(key.as_bytes()), value.into());
    }

    /// [`Object::set`] for a key that is only known at run time.
    pub fn insert(&mut self, key: &str, value: impl Into<Json>) {
        self.replace_or_push(Bytes::copy_from_slice(key.as_bytes()), value.into());
    }

    fn replace_or_push(&mut self, key: Bytes, value: Json) {
        match self.members.iter_mut().find(|member| member.key == key) {
            Some(member) => member.value = value,
            None => self.members.push(Member { key, value }),
        }
    }

    /// [`Object::insert`] for a key that is known to be new, without the search.
    pub fn push(&mut self, key: &str, value: impl Into<Json>) {
        let key = Bytes::copy_from_slice(key.as_bytes());
        self.members.push(Member { key, value: value.into() });
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.members.retain(|member| keep(key_text(&member.key)));
    }

    /// [`Object::set`], for chaining.
    pub fn with(mut self, key: &'static str, value: impl Into<Json>) -> Self {
        self.set(key, value);
        self
    }

    /// A clone to which one member can be added without reallocating.
    pub fn clone_with_spare_capacity(&self) -> Self {
        let mut members = Vec::with_capacity(self.members.len() + 1);
        members.extend_from_slice(&self.members);
        Self { members }
    }

    pub fn remove(&mut self, key: &str) -> Option<Json> {
        self.position(key).map(|index| self.members.remove(index).value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Json)> {
        self.members.iter().map(|member| (key_text(&member.key), &member.value))
    }

    /// The written length, unless a key needs escapes.
    pub fn size_hint(&self) -> usize {
        // A member adds two quotes, a colon, and a comma or the closing brace.
        let size = |member: &Member| member.key.len() + member.value.as_bytes().len() + 4;
        let after_opening_brace = self.members.iter().map(size).sum::<usize>().max(1);
        1 + after_opening_brace
    }

    /// Appends the object as JSON.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        for (index, Member { key, value }) in self.members.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if is_plain(key) {
                out.push(b'"');
                out.extend_from_slice(key);
                out.push(b'"');
            } else {
                out.extend_from_slice(Json::of(key_text(key)).as_bytes());
            }
            out.push(b':');
            out.extend_from_slice(value.as_bytes());
        }
        out.push(b'}');
    }

    pub fn to_json(&self) -> Json {
        let mut out = Vec::with_capacity(self.size_hint());
        self.write(&mut out);
        Json::from_valid(out.into())
    }
}

impl Json {
    /// Splits the value into at most [`MAX_VALUES`] members, without validating it again.
    pub fn object(&self) -> Result<Object, JsonError> {
        Object::split(self.buffer(), self.as_bytes(), MAX_VALUES)
    }

    /// [`Json::object`] for one that is kept across a wait, and so may only have a few members.
    pub fn small_object(&self) -> Result<Object, JsonError> {
        Object::split(self.buffer(), self.as_bytes(), MAX_SMALL_MEMBERS)
    }

    /// One member of an object of any size. `None` also if the key is there twice.
    pub fn member(&self, wanted: &str) -> Option<Json> {
        let mut found = None;
        let visited = visit_members(self.as_bytes(), usize::MAX, |key, value| {
            if *key == *wanted.as_bytes() && found.replace(value).is_some() {
                return Err(duplicate_key(&key));
            }
            Ok(())
        });
        visited.ok()?;
        Some(Json::from_valid(self.buffer().slice_ref(found?)))
    }

    /// Refuses duplicate and reserved keys at any depth. Parsers disagree about them, so a server
    /// could read another value than Remora did. It also refuses too many values, so every object
    /// in what passes can be split.
    pub fn check_keys(&self) -> Result<(), JsonError> {
        if self.has_too_many_values() {
            return Err(JsonError::TooManyValues);
        }
        // The keys of all the objects that are open, and where those of each begin.
        let mut keys = Vec::new();
        let mut starts = Vec::new();
        for token in tokens(self.as_bytes()) {
            match token {
                Token::Open => starts.push(keys.len()),
                Token::Key(written) => {
                    let key = read_key(written)?;
                    if *key == *RAW_VALUE_KEY.as_bytes() {
                        return Err(JsonError::ReservedKey);
                    }
                    keys.push(key);
                }
                Token::Close => {
                    let start = starts.pop().unwrap_or_default();
                    keys[start..].sort_unstable();
                    if let Some(pair) = keys[start..].windows(2).find(|pair| pair[0] == pair[1]) {
                        return Err(duplicate_key(&pair[0]));
                    }
                    keys.truncate(start);
                }
                Token::Scalar => {}
            }
        }
        Ok(())
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        object.to_json()
    }
}

/// The keys must be distinct, as those of another object or map are.
impl<K: AsRef<str>> FromIterator<(K, Json)> for Object {
    fn from_iter<I: IntoIterator<Item = (K, Json)>>(members: I) -> Self {
        let to_member = |(key, value): (K, Json)| Member {
            key: Bytes::copy_from_slice(key.as_ref().as_bytes()),
            value,
        };
        Self { members: members.into_iter().map(to_member).collect() }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_json().fmt(f)
    }
}

/// Validates an untrusted object, and returns the values of the keys `wanted`, in that order.
///
/// It refuses what [`Json::small_object`] does, but allocates nothing unless there are other keys.
pub fn extract_members<const N: usize>(
    bytes: &Bytes,
    wanted: [&str; N],
) -> Result<[Option<Json>; N], JsonError> {
    let mut found = [const { None }; N];
    let mut other_keys = BTreeSet::new();
    visit_members(validate(bytes)?, MAX_SMALL_MEMBERS, |key, value| {
        let is_new = match wanted.iter().position(|name| name.as_bytes() == &*key) {
            Some(index) => found[index].replace(Json::from_valid(bytes.slice_ref(value))).is_none(),
            None => other_keys.insert(key.clone()),
        };
        if is_new { Ok(()) } else { Err(duplicate_key(&key)) }
    })?;
    Ok(found)
}

/// Calls `visit` with each member's unescaped key and its value. `json` must be valid.
fn visit_members<'a>(
    json: &'a [u8],
    max_members: usize,
    mut visit: impl FnMut(Cow<'a, [u8]>, &'a [u8]) -> Result<(), JsonError>,
) -> Result<(), JsonError> {
    if !json.starts_with(b"{") {
        return Err(JsonError::NotAnObject);
    }
    let mut parts = Parts::new(json);
    for _ in 0..max_members {
        if parts.is_at_end() {
            break;
        }
        let key = match parts.next_plain_key() {
            Some(plain) if plain.len() > MAX_KEY_BYTES => return Err(JsonError::KeyTooLong),
            Some(plain) => Cow::Borrowed(plain),
            None => read_key(parts.next().unwrap_or_default())?,
        };
        visit(key, parts.next().unwrap_or_default())?;
    }
    if parts.is_at_end() { Ok(()) } else { Err(JsonError::TooManyMembers(max_members)) }
}

/// A key without its quotes and escapes.
fn read_key(written: &[u8]) -> Result<Cow<'_, [u8]>, JsonError> {
    match written {
        [_, text @ .., _] if text.len() > MAX_KEY_BYTES => Err(JsonError::KeyTooLong),
        [_, text @ .., _] if is_plain(text) => Ok(Cow::Borrowed(text)),
        _ => {
            let key: String = serde_json::from_slice(written).map_err(JsonError::syntax)?;
            Ok(Cow::Owned(key.into_bytes()))
        }
    }
}

fn duplicate_key(key: &[u8]) -> JsonError {
    let key = key_text(key);
    JsonError::DuplicateKey(key[..key.floor_char_boundary(MAX_QUOTED_KEY_BYTES)].into())
}

/// Keys are always UTF-8, so the default is never used.
fn key_text(key: &[u8]) -> &str {
    str::from_utf8(key).unwrap_or_default()
}

fn find_duplicate_key(members: &[Member]) -> Option<&Bytes> {
    if members.len() > MAX_MEMBERS_TO_SCAN {
        let mut seen = HashSet::new();
        return members.iter().map(|member| &member.key).find(|&key| !seen.insert(key));
    }
    for (index, member) in members.iter().enumerate() {
        if members[..index].iter().any(|earlier| earlier.key == member.key) {
            return Some(&member.key);
        }
    }
    None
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
    fn each_limit_lets_its_own_number_pass() {
        let object = |count| Json::from(Object::from_iter((0..count).map(member)));
        fn member(number: usize) -> (String, Json) {
            (number.to_string(), Json::NULL)
        }
        assert!(object(MAX_SMALL_MEMBERS).small_object().is_ok());
        let error = object(MAX_SMALL_MEMBERS + 1).small_object().unwrap_err();
        assert!(matches!(error, JsonError::TooManyMembers(MAX_SMALL_MEMBERS)));
        let huge = object(MAX_VALUES + 1);
        assert!(matches!(huge.object(), Err(JsonError::TooManyMembers(MAX_VALUES))));
        assert_eq!(huge.member(&MAX_VALUES.to_string()), Some(Json::NULL));

        // The list is a value too.
        let list = |count| Json::array(std::iter::repeat_n(Json::literal("0"), count));
        assert!(list(MAX_VALUES - 1).check_keys().is_ok());
        assert!(matches!(list(MAX_VALUES).check_keys(), Err(JsonError::TooManyValues)));
    }

    #[test]
    fn depth_is_limited_but_brackets_in_strings_do_not_count() {
        let nested = |depth| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
        assert!(parse(&nested(MAX_DEPTH - 1)).is_ok());
        assert!(matches!(parse(&nested(MAX_DEPTH)), Err(JsonError::TooDeep)));
        assert!(parse(&format!(r#"{{"a":"\"{}"}}"#, "[".repeat(500))).is_ok());
    }
}
