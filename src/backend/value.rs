//! Reading a JSON value as plain text.

use std::borrow::Cow;

use crate::protocol::Json;

/// A string's own text, without its quotes, and the JSON of anything else.
pub fn plain_text(value: &Json) -> Cow<'_, str> {
    if value.is_string()
        && let Some(text) = value.as_str()
    {
        return text;
    }
    String::from_utf8_lossy(value.as_bytes())
}
