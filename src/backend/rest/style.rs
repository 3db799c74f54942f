//! How lists and objects are written where only text fits.

use std::borrow::Cow;

use percent_encoding::utf8_percent_encode;

use crate::backend::mapping::text;
use crate::outbound::COMPONENT;
use crate::protocol::Json;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// A declared tool's `array_format` and `bool_format`. Objects are JSON.
    Plain {
        comma: bool,
        int_bools: bool,
    },
    /// `a=1&a=2`, and a field for each member of an object.
    Exploded,
    /// `a=1,2` or `a=key,value`, with this separator, which is already escaped.
    Joined(&'static str),
    /// `a[0]=1` and `a[key]=value`, to any depth.
    Deep,
    Json,
}

impl Style {
    pub fn scalar(self, value: &Json) -> Cow<'_, str> {
        match (self, value.as_bytes()) {
            (Self::Plain { int_bools: true, .. }, b"true") => "1".into(),
            (Self::Plain { int_bools: true, .. }, b"false") => "0".into(),
            (Self::Json, json) => String::from_utf8_lossy(json),
            _ => text(value),
        }
    }

    /// Writes `value` as one text, with `escape` applied to each piece of data in it.
    pub fn join(
        self,
        value: &Json,
        separator: &str,
        out: &mut String,
        escape: fn(&str, &mut String),
    ) {
        let mut write = |at: usize, key: Option<&str>, item: &Json| {
            out.push_str(if at > 0 { separator } else { "" });
            if let Some(key) = key {
                escape(key, out);
                out.push_str(if self == Self::Exploded { "=" } else { separator });
            }
            escape(&self.scalar(item), out);
        };
        match self {
            Self::Exploded | Self::Joined(_) if value.is_object() => {
                let members = value.object().unwrap_or_default();
                members.iter().enumerate().for_each(|(at, (key, it))| write(at, Some(key), it));
            }
            _ if value.is_array() && self != Self::Json => {
                items(value).enumerate().for_each(|(at, item)| write(at, None, &item));
            }
            _ => write(0, None, value),
        }
    }

    pub fn separator(self) -> &'static str {
        if let Self::Joined(separator) = self { separator } else { "," }
    }

    pub fn header(self, value: &Json) -> String {
        let mut out = String::new();
        self.join(value, self.separator(), &mut out, |text, out| out.push_str(text));
        out
    }
}

/// The items of a list, but for nulls, which text cannot express.
pub fn items(list: &Json) -> impl Iterator<Item = Json> {
    list.items().into_iter().flatten().filter(|item| !item.is_null())
}

pub fn escape(text: &str, out: &mut String) {
    out.extend(utf8_percent_encode(text, COMPONENT));
}

/// `name=value` fields, as in a query, a form or a `Cookie` header.
pub struct Form<'a> {
    pub text: String,
    /// What goes before the next field.
    next: &'static str,
    between: &'static str,
    /// Names that the members of an exploded object may not take.
    taken: &'a [String],
}

impl<'a> Form<'a> {
    pub fn new(
        text: String,
        first: &'static str,
        between: &'static str,
        taken: &'a [String],
    ) -> Self {
        Self { text, next: first, between, taken }
    }

    pub fn push_encoded(&mut self, field: &str) {
        self.text.extend([self.next, field]);
        self.next = self.between;
    }

    pub fn push(&mut self, name: &str, value: &Json, style: Style) {
        match style {
            _ if value.is_null() => {}
            Style::Plain { comma: false, .. } | Style::Exploded if value.is_array() => {
                items(value).for_each(|item| self.push_one(name, &style.scalar(&item)));
            }
            Style::Exploded if value.is_object() => {
                for (key, member) in value.object().unwrap_or_default().iter() {
                    if !self.taken.iter().any(|taken| *taken == key) {
                        self.push(key, member, Style::Plain { comma: false, int_bools: false });
                    }
                }
            }
            Style::Deep if value.is_array() => {
                for (at, item) in items(value).enumerate() {
                    self.push(&format!("{name}[{at}]"), &item, style);
                }
            }
            Style::Deep if value.is_object() => {
                for (key, member) in value.object().unwrap_or_default().iter() {
                    self.push(&format!("{name}[{key}]"), member, style);
                }
            }
            _ if style != Style::Json && value.is_array() && items(value).next().is_none() => {}
            _ => {
                self.push_one(name, "");
                style.join(value, style.separator(), &mut self.text, escape);
            }
        }
    }

    fn push_one(&mut self, name: &str, value: &str) {
        self.push_encoded("");
        escape(name, &mut self.text);
        self.text.push('=');
        escape(value, &mut self.text);
    }
}
