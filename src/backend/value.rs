//! Reading JSON values: as plain text, and by gjson path.

use std::borrow::Cow;

use bytes::Bytes;

use crate::protocol::Json;

/// What a gjson path finds in `json`, which must be valid.
pub fn select_path(json: &str, path: &str) -> Option<Json> {
    let found = gjson::get(json, path);
    Json::parse(Bytes::copy_from_slice(found.json().as_bytes())).ok()
}

/// A string's own text, without its quotes, and the JSON of anything else.
pub fn plain_text(value: &Json) -> Cow<'_, str> {
    if value.is_string()
        && let Some(text) = value.as_str()
    {
        return text;
    }
    String::from_utf8_lossy(value.as_bytes())
}
