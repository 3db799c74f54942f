//! The nodes of the tree.

use std::fmt;
use std::ops::Deref;
use std::rc::Rc;

use crate::config::diagnostics::Span;

/// Cheap to clone, so an alias shares its anchor's children.
#[derive(Clone)]
pub struct Node {
    pub span: Span,
    pub shape: Shape,
}

#[derive(Clone)]
pub enum Shape {
    Null,
    /// The text as written, so that whoever reads it decides whether `1.10` is a number.
    Scalar {
        text: Rc<str>,
        quoted: bool,
    },
    List(Rc<[Node]>),
    Map(Rc<[MapEntry]>),
}

#[derive(Clone)]
pub struct MapEntry {
    pub key: Text,
    pub value: Node,
}

/// The text of a scalar or a key, and where it was written.
#[derive(Clone)]
pub struct Text {
    pub text: Rc<str>,
    pub span: Span,
}

impl Node {
    /// `None` unless this is a scalar.
    pub fn as_str(&self) -> Option<&str> {
        match &self.shape {
            Shape::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// `None` unless this is a scalar.
    pub fn to_text(&self) -> Option<Text> {
        match &self.shape {
            Shape::Scalar { text, .. } => Some(Text { text: text.clone(), span: self.span }),
            _ => None,
        }
    }

    /// Empty unless this is a mapping.
    pub fn entries(&self) -> &[MapEntry] {
        match &self.shape {
            Shape::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Empty unless this is a list.
    pub fn items(&self) -> &[Node] {
        match &self.shape {
            Shape::List(items) => items,
            _ => &[],
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.shape, Shape::Null)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.shape, Shape::Map(_))
    }

    /// Whether this is null, `[]` or `{}`.
    pub fn is_empty(&self) -> bool {
        self.as_str().is_none() && self.items().is_empty() && self.entries().is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.value)
    }

    /// The value of `key`, if that is a scalar.
    pub fn get_str(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    pub fn has(&self, key: &str) -> bool {
        self.entry(key).is_some()
    }

    /// Where `key` is, or else where this node starts.
    pub fn span_of(&self, key: &str) -> Span {
        self.entry(key).map_or(self.span, |entry| entry.key.span)
    }

    /// A copy of this mapping that lacks `keys`.
    pub fn without(&self, keys: &[&str]) -> Self {
        let kept = self.entries().iter().filter(|entry| !keys.contains(&entry.key.as_str()));
        Self { span: self.span, shape: Shape::Map(kept.cloned().collect()) }
    }

    /// A copy without quotes, for a place where only a number or a boolean makes sense.
    pub fn unquoted(&self) -> Self {
        let mut node = self.clone();
        if let Shape::Scalar { quoted, .. } = &mut node.shape {
            *quoted = false;
        }
        node
    }

    fn entry(&self, key: &str) -> Option<&MapEntry> {
        self.entries().iter().find(|entry| entry.key.as_str() == key)
    }
}

impl Text {
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}
