//! JSON that stays bytes.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::Object;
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
pub struct Json(pub(super) Bytes);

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
            Some(b'{') => self.object()?.iter().try_for_each(|(key, value)| match key {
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

/// The one value that `bytes` hold. Only here is JSON checked; what is cut from it is not again.
pub(super) fn checked(bytes: &[u8]) -> Result<&[u8], JsonError> {
    check_depth(bytes)?;
    let text = str::from_utf8(bytes).map_err(syntax)?;
    serde_json::from_str::<IgnoredAny>(text).map_err(syntax)?;
    Ok(bytes.trim_ascii())
}

/// serde_json skips over ignored values without counting their depth, so it is counted here.
fn check_depth(bytes: &[u8]) -> Result<(), JsonError> {
    let is_short = bytes.len() <= 2 * MAX_DEPTH;
    if is_short || memchr::memchr2_iter(b'{', b'[', bytes).nth(MAX_DEPTH).is_none() {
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

pub(super) fn syntax(error: impl fmt::Display) -> JsonError {
    JsonError::Syntax(error.to_string())
}
