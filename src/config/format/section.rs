//! The `section!` macro, which declares a mapping with fixed keys, and the checks on those keys.

use super::advice::advice;
use super::ignore_warnings::ignore_warnings_in;
use super::read::{Read, wrong_shape};
use crate::config::context::Load;
use crate::config::diagnostics::{Fault, IGNORE_WARNINGS, quote_key};
use crate::config::yaml::Node;

/// Declares a struct with a field for each key, its JSON Schema, and its [`Read`].
///
/// The literal is what messages call the section. Two options may follow it:
/// - `besides OTHER` also accepts the keys of another section, which is read separately.
/// - `help FUNCTION` gives the help for an unknown key, if it has any.
macro_rules! section {
    (
        $(#[$meta:meta])*
        $name:ident, $what:literal $(, besides $other:ident)? $(, help $help:ident)? {
            $($(#[$field_meta:meta])* $field:ident: $type:ty,)*
        }
    ) => {
        #[derive(schemars::JsonSchema)]
        #[schemars(deny_unknown_fields)]
        $(#[$meta])*
        pub struct $name {
            /// The mapping as it was written, for the positions of later faults.
            #[schemars(skip)]
            #[allow(dead_code, reason = "only some sections have faults to place later")]
            pub node: $crate::config::yaml::Node,
            $($(#[$field_meta])* pub $field: $type,)*
        }

        const _: () = {
            use $crate::config::context::Load;
            use $crate::config::format::read::Read;
            use $crate::config::format::section::{Section, key_of, read_field};
            use $crate::config::yaml::Node;

            impl Section for $name {
                const WHAT: &str = $what;

                fn keys() -> impl Iterator<Item = &'static str> + Clone {
                    const KEYS: &[&str] = &[$(key_of(stringify!($field))),*];
                    KEYS.iter().copied()$(.chain($other::keys()))?
                }

                fn read_fields(node: &Node, load: &mut Load) -> Option<Self> {
                    // Every field is read before the first `?`, so that all faults are reported.
                    $(let $field =
                        read_field(node, const { key_of(stringify!($field)) }, $what, load);)*
                    Some(Self { node: node.clone(), $($field: $field?),* })
                }

                $(fn unknown_key_help(key: &str) -> Option<&'static str> {
                    $help(key)
                })?
            }

            impl Read for $name {
                fn read(node: &Node, label: &str, load: &mut Load) -> Option<Self> {
                    Self::read_section(node, label, load)
                }
            }
        };
    };
}

/// A mapping with fixed keys. `section!` implements this.
pub trait Section: Sized {
    /// What messages call it, such as "a server".
    const WHAT: &str;

    fn keys() -> impl Iterator<Item = &'static str> + Clone;

    /// Reads its own keys and ignores any others.
    fn read_fields(node: &Node, load: &mut Load) -> Option<Self>;

    fn unknown_key_help(_key: &str) -> Option<&'static str> {
        None
    }

    /// Reports unknown keys, and reads the others.
    fn read_section(node: &Node, label: &str, load: &mut Load) -> Option<Self> {
        if !node.is_map() {
            return load.reject(wrong_shape(node, label, "a mapping"));
        }
        report_unknown_keys::<Self>(node, load);
        if Self::keys().any(|key| key == IGNORE_WARNINGS) {
            ignore_warnings_in(node, load);
        }
        let section = Self::read_fields(node, load);
        if section.is_none() {
            load.skip_entry(node);
        }
        section
    }
}

/// The key for a field's name, which may be a raw identifier such as `r#type`.
pub const fn key_of(field: &'static str) -> &'static str {
    if let [b'r', b'#', ..] = field.as_bytes() { field.split_at(2).1 } else { field }
}

pub fn read_field<T: Read>(node: &Node, key: &str, what: &str, load: &mut Load) -> Option<T> {
    match node.get(key) {
        Some(value) => T::read(value, key, load),
        None => T::when_absent().or_else(|| load.missing_key(node, key, what)),
    }
}

fn report_unknown_keys<S: Section>(node: &Node, load: &mut Load) {
    for entry in node.entries() {
        let key = entry.key.as_str();
        // An `x-` key is a place for anchors.
        if S::keys().any(|known| known == key) || key.starts_with("x-") || load.report.is_full() {
            continue;
        }
        let message = format!("{} has no key {}", S::WHAT, quote_key(key));
        let mut fault = Fault::error(entry.key.span, message).maybe_help(S::unknown_key_help(key));
        if key.contains(':') {
            fault = fault.help("put a space after the colon");
        }
        fault = fault.maybe_help(advice(key, S::keys())).suggest(key, S::keys());
        load.add(fault.help(format!("it takes {}", S::keys().collect::<Vec<_>>().join(", "))));
    }
}
