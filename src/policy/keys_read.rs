//! The keys that an expression reads, and whether a call has one of them in another spelling.

use std::collections::{BTreeMap, HashMap, HashSet};

use cel::common::types::{CelList, CelMap};
use cel::common::value::Val;

use super::lookalike::{fold_words, folded_forms};
use super::meter::as_text;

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
    /// The same by name, and whether the value is read as well as the presence.
    argument_names: BTreeMap<String, bool>,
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
        *self.argument_names.entry(key.into()).or_default() |= usage != KeyUse::Presence;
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

    /// The arguments that it names, sorted, and whether it reads each one's value.
    pub fn arguments(&self) -> impl Iterator<Item = (&str, bool)> {
        self.argument_names.iter().map(|(name, is_value_read)| (name.as_str(), *is_value_read))
    }

    /// Whether `args` is also used whole, or with a key that is computed.
    pub fn may_read_any_argument(&self) -> bool {
        self.uses_of_args > self.arguments.values().map(Vec::len).sum()
    }

    pub fn reads_fields(&self) -> bool {
        !self.fields.is_empty()
    }

    pub fn has_lookalike_argument(&self, given: &KeysGiven) -> bool {
        given.has_lookalike_of(&self.arguments)
    }

    pub fn has_lookalike_field(&self, given: &KeysGiven) -> bool {
        given.has_lookalike_of(&self.fields)
    }
}

/// Keys that a call has, under each of their folded forms. They are folded once for all conditions.
pub struct KeysGiven(Spellings);

impl KeysGiven {
    /// The keys at any depth.
    pub fn inside(value: &dyn Val) -> Self {
        let mut keys = HashSet::new();
        collect_keys(value, &mut keys);
        keys.into_iter().collect()
    }

    fn has_lookalike_of(&self, read: &Spellings) -> bool {
        read.iter().any(|(folded, spelled)| {
            let mut given = self.0.get(folded).into_iter().flatten();
            given.any(|key| !spelled.contains(key) && is_lookalike(key, read))
        })
    }
}

impl<'a> FromIterator<&'a str> for KeysGiven {
    fn from_iter<I: IntoIterator<Item = &'a str>>(keys: I) -> Self {
        let mut spellings = Spellings::new();
        for key in keys {
            for form in folded_forms(key) {
                spellings.entry(form).or_default().push(key.into());
            }
        }
        Self(spellings)
    }
}

fn collect_keys<'a>(value: &'a dyn Val, keys: &mut HashSet<&'a str>) {
    if let Some(map) = value.downcast_ref::<CelMap>() {
        for (key, member) in map.iter() {
            keys.extend(as_text(key.inner()));
            collect_keys(&**member, keys);
        }
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        for item in list.iter() {
            collect_keys(&**item, keys);
        }
    }
}

fn is_lookalike(key: &String, read: &Spellings) -> bool {
    let spellings = folded_forms(key).find_map(|form| read.get(&form));
    spellings.is_some_and(|spelled| !spelled.contains(key))
}
