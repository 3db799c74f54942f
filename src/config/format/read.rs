//! Reading a node as a typed value. Unlike serde, this goes on after a fault, to find them all.

use crate::config::context::Load;
use crate::config::diagnostics::{Fault, quote_key};
use crate::config::yaml::{Node, Shape};

pub trait Read: Sized {
    /// `None` once a fault has been reported. `label` is what messages call the value: its key, or
    /// a phrase such as "an entry of `tools`".
    fn read(node: &Node, label: &str, load: &mut Load) -> Option<Self>;

    /// The value of a key that is left out. `None` if the key is required.
    fn when_absent() -> Option<Self> {
        None
    }
}

/// A bad value of an optional key is reported and then counts as absent, so that the rest of its
/// section is still checked.
impl<T: Read> Read for Option<T> {
    fn read(node: &Node, label: &str, load: &mut Load) -> Option<Self> {
        Some(T::read(node, label, load))
    }

    fn when_absent() -> Option<Self> {
        Some(None)
    }
}

/// Whether a label is a phrase, which goes into a message without backticks.
pub fn is_phrase(label: &str) -> bool {
    label.contains(' ')
}

/// The error for a node that is not the `expected` kind of value.
pub fn wrong_shape(node: &Node, label: &str, expected: &str) -> Fault {
    let label = if is_phrase(label) { label.into() } else { quote_key(label) };
    let found = match node.shape {
        Shape::Null => "empty",
        Shape::Scalar { .. } => "a single value",
        Shape::List(_) => "a list",
        Shape::Map(_) => "a mapping",
    };
    let fault = Fault::error(node.span, format!("{label} should be {expected}, but is {found}"));
    if node.is_null() { fault.help("give it a value, or remove it") } else { fault }
}
