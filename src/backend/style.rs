//! How a JSON value is written where only text fits: in a URL, a header or a form.

use std::borrow::Cow;

use percent_encoding::utf8_percent_encode;

use super::value::plain_text;
use crate::protocol::Json;
use crate::util::COMPONENT;

/// `Plain` is for the files' tools. The others are OpenAPI's parameter styles.
#[derive(Clone, Copy, PartialEq)]
pub enum ValueStyle {
    /// Objects are written as JSON.
    Plain {
        /// `array_format: comma`: a list is `a=1,2`, not `a=1&a=2`.
        comma_arrays: bool,
        /// `bool_format: int`: booleans are `1` and `0`.
        int_bools: bool,
    },
    /// `a=1&a=2`, and a field for each member of an object.
    Exploded,
    /// `a=1,2` or `a=key,value`, with this separator, which is already escaped.
    Joined(&'static str),
    /// `a[0]=1` and `a[key]=value`, to any depth.
    Deep,
    /// The value's JSON, with the quotes of a string.
    Json,
}

impl ValueStyle {
    /// The text of `value` as a single piece. A list or an object is written as JSON.
    pub fn scalar(self, value: &Json) -> Cow<'_, str> {
        match (self, value.as_bytes()) {
            (Self::Plain { int_bools: true, .. }, b"true") => "1".into(),
            (Self::Plain { int_bools: true, .. }, b"false") => "0".into(),
            (Self::Json, json) => String::from_utf8_lossy(json),
            _ => plain_text(value),
        }
    }

    /// What stands between the items of a list, when they are joined into one text.
    pub fn separator(self) -> &'static str {
        match self {
            Self::Joined(separator) => separator,
            _ => ",",
        }
    }

    /// Appends `value` to `out` as one text, with `separator` between its items or members.
    ///
    /// Each key and value goes through `push_data`, which may escape it. Separators do not.
    pub fn push_joined(
        self,
        value: &Json,
        separator: &str,
        out: &mut String,
        push_data: impl Fn(&str, &mut String),
    ) {
        // An object that cannot be split is written as JSON, so that nothing of it is lost.
        if matches!(self, Self::Exploded | Self::Joined(_))
            && let Ok(members) = value.object()
        {
            let after_key = if self == Self::Exploded { "=" } else { separator };
            for (index, (key, member)) in members.iter().enumerate() {
                if index > 0 {
                    out.push_str(separator);
                }
                push_data(key, out);
                out.push_str(after_key);
                push_data(&self.scalar(member), out);
            }
        } else if self != Self::Json && value.is_array() {
            for (index, item) in non_null_items(value).enumerate() {
                if index > 0 {
                    out.push_str(separator);
                }
                push_data(&self.scalar(&item), out);
            }
        } else {
            push_data(&self.scalar(value), out);
        }
    }

    /// `value` as one text with nothing escaped, for a header or a part of a multipart body.
    pub fn unescaped_text(self, value: &Json) -> String {
        let mut text = String::new();
        self.push_joined(value, self.separator(), &mut text, |data, out| out.push_str(data));
        text
    }
}

/// The items of a list, but for nulls, which text cannot express.
pub fn non_null_items(list: &Json) -> impl Iterator<Item = Json> {
    list.items().unwrap_or_default().filter(|item| !item.is_null())
}

/// Appends `text` to `out`, percent-encoded as one path segment or query field.
///
/// It stops once `out` is longer than `limit`, and then the caller must refuse all of it.
pub fn push_escaped(text: &str, out: &mut String, limit: usize) {
    for piece in utf8_percent_encode(text, COMPONENT) {
        if out.len() > limit {
            return;
        }
        out.push_str(piece);
    }
}
