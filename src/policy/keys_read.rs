//! The keys that an expression reads, and whether a call has one of them in another spelling.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::lookalike::{fold_words, folded_forms};

#[derive(Clone, Copy, PartialEq)]
pub enum KeyUse {
    /// `a.b` or `a["b"]`.
    Value,
    /// `has(a.b)` or `"b" in a`.
    Presence,
    /// `a.?b` or `a[?"b"]`, which is both.
    Optional,
}

#[derive(Default)]
pub struct KeysRead {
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
    pub fn add_argument(&mut self, key: &str, usage: KeyUse) {
        self.arguments.entry(fold_words(key)).or_default().push(key.into());
        self.add_use(key, usage);
    }

    pub fn add_field(&mut self, key: &str, usage: KeyUse) {
        self.fields.entry(fold_words(key)).or_default().push(key.into());
        self.add_use(key, usage);
    }

    fn add_use(&mut self, key: &str, usage: KeyUse) {
        if usage != KeyUse::Presence {
            self.values.insert(key.into());
        }
        if usage != KeyUse::Value {
            self.presences.insert(key.into());
        }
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

    pub fn may_read_argument(&self, name: &str) -> bool {
        self.arguments.contains_key(&fold_words(name)) || self.may_read_any_argument()
    }

    /// Whether `args` has one of the keys in another spelling, where the condition would miss it.
    pub fn has_lookalike_in(&self, args: &Value) -> bool {
        let Some(arguments) = args.as_object() else { return false };
        arguments.iter().any(|(name, value)| {
            is_lookalike(name, &self.arguments)
                || (!self.fields.is_empty()
                    && self.may_read_argument(name)
                    && self.has_lookalike_field(value))
        })
    }

    fn has_lookalike_field(&self, value: &Value) -> bool {
        match value {
            Value::Object(members) => members.iter().any(|(key, inner)| {
                is_lookalike(key, &self.fields) || self.has_lookalike_field(inner)
            }),
            Value::Array(items) => items.iter().any(|item| self.has_lookalike_field(item)),
            _ => false,
        }
    }
}

fn is_lookalike(key: &String, read: &Spellings) -> bool {
    let spellings = folded_forms(key).iter().find_map(|form| read.get(form));
    spellings.is_some_and(|spelled| !spelled.contains(key))
}
