//! Keys that differ only in letter case, which a server may take for one another.
//!
//! Go's JSON decoder, for one, reads `Name` as `name`. A caller could then pass a condition on
//! `args.name` and send the forbidden value as `Name`.

use std::collections::HashMap;

use serde_json::Value;

/// The form that all of a key's lookalikes share. Upper case first, so that `ſ` becomes `s` too.
pub fn fold_case(key: &str) -> String {
    key.to_uppercase().to_lowercase()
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
}

/// For each folded key, the ways in which the condition spells it.
type Spellings = HashMap<String, Vec<String>>;

impl KeysRead {
    pub fn add_argument(&mut self, key: &str) {
        self.arguments.entry(fold_case(key)).or_default().push(key.into());
    }

    pub fn add_field(&mut self, key: &str) {
        self.fields.entry(fold_case(key)).or_default().push(key.into());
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

    /// Whether `args` has one of the keys in other letter case, where the condition would miss it.
    pub fn has_lookalike_in(&self, args: &Value) -> bool {
        self.find_lookalike(args, &self.arguments)
    }

    fn find_lookalike(&self, value: &Value, keys: &Spellings) -> bool {
        let is_lookalike =
            |key: &String| keys.get(&fold_case(key)).is_some_and(|spelled| !spelled.contains(key));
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
