//! Keys that a server may take for one another.
//!
//! Go's JSON decoder, for one, reads `Name` as `name`. A caller could then pass a condition on
//! `args.name` and send the forbidden value as `Name`. Protobuf's takes `bookId` for `book_id`, and
//! many query parsers take `id[]` for `id`.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

/// A key in no letter case. Upper case first, so that `ſ` becomes `s` too.
pub fn fold_case(key: &str) -> String {
    key.to_uppercase().to_lowercase()
}

/// Whether a server may read the key `given` as `key`, or as a part of it.
pub fn may_be_read_as(given: &str, key: &str) -> bool {
    folded_forms(given).contains(&fold_words(key))
}

/// The key folded, and folded without a subscript such as `[0]`.
fn folded_forms(key: &str) -> [String; 2] {
    let stem = key.split_once('[').map_or(key, |(stem, _)| stem);
    [key, stem].map(fold_words)
}

/// A key in no letter case, and with nothing between its words. `_id` stays apart from `id`.
fn fold_words(key: &str) -> String {
    const SEPARATORS: [char; 4] = ['_', '-', '.', ' '];
    let key = key.trim();
    let words = key.trim_start_matches(SEPARATORS);
    let lead = if words.len() < key.len() { "_" } else { "" };
    fold_case(&format!("{lead}{}", words.replace(SEPARATORS, "")))
}

/// The keys that a condition reads.
#[derive(Default)]
pub(super) struct KeysRead {
    /// Those read directly from `args`.
    arguments: Spellings,
    /// Those read at any depth inside an argument.
    fields: Spellings,
    /// How often `args` stands in the expression, with a key after it or not.
    pub uses_of_args: usize,
    /// Of both, those whose value is read.
    pub values: HashSet<String>,
    /// Of both, those whose presence is tested.
    pub presences: HashSet<String>,
}

/// For each folded key, the ways in which the condition spells it.
type Spellings = HashMap<String, Vec<String>>;

impl KeysRead {
    pub fn add_argument(&mut self, key: &str) {
        self.arguments.entry(fold_words(key)).or_default().push(key.into());
    }

    pub fn add_field(&mut self, key: &str) {
        self.fields.entry(fold_words(key)).or_default().push(key.into());
    }

    /// Sorted, and each once.
    pub fn argument_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.arguments.values().flatten().cloned().collect();
        names.sort();
        names.dedup();
        names
    }

    /// Whether `args` is also used whole, or with a key that is computed.
    pub fn may_read_any_argument(&self) -> bool {
        self.uses_of_args > self.arguments.values().map(Vec::len).sum()
    }

    /// Whether `args` has one of the keys in another spelling, where the condition would miss it.
    pub fn has_lookalike_in(&self, args: &Value) -> bool {
        self.find_lookalike(args, &self.arguments)
    }

    fn find_lookalike(&self, value: &Value, keys: &Spellings) -> bool {
        let is_lookalike = |key: &String| {
            let spellings = folded_forms(key).iter().find_map(|form| keys.get(form));
            spellings.is_some_and(|spelled| !spelled.contains(key))
        };
        let has_one_inside =
            |inner| !self.fields.is_empty() && self.find_lookalike(inner, &self.fields);
        match value {
            Value::Object(members) => {
                members.iter().any(|(key, inner)| is_lookalike(key) || has_one_inside(inner))
            }
            Value::Array(items) => items.iter().any(has_one_inside),
            _ => false,
        }
    }
}
