//! Shows a tree of JSON to the validator so that each look at it is paid for from the budget.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, Node, NodeIdentity, Object, SerdeJson, cmp};
use serde_json::{Map, Number, Value};

use super::budget::{spend, spend_on_scan};

/// Of a longer string, an error keeps no copy.
const MAX_COPIED_BYTES: usize = 200;

thread_local! {
    /// The most bytes that one error about the arguments at hand can take.
    pub static ERROR_BYTES: Cell<usize> = const { Cell::new(0) };
    /// The address of the root of those arguments.
    pub static ROOT: Cell<usize> = const { Cell::new(0) };
}

/// The validator's name for this way of showing JSON. Its nodes are serde_json's.
pub struct Metered;

impl Json for Metered {
    type Node<'a> = &'a Value;
    type PreparedKey = String;
    type StringBuffer = ();

    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>(_: &mut (), string: &str, visit: impl FnOnce(&Value) -> T) -> T {
        spend_on_scan(string.as_bytes());
        visit(&string.into())
    }
}

fn looked_at(value: &Value) -> &Value {
    spend(1);
    value
}

impl<'a> Node<'a, Metered> for &'a Value {
    type Object = &'a Map<String, Value>;
    type Array = &'a [Value];
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        Value::as_object(looked_at(self))
    }

    fn as_array(&self) -> Option<Self::Array> {
        Value::as_array(looked_at(self)).map(Vec::as_slice)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = Value::as_str(looked_at(self))?;
        spend_on_scan(text.as_bytes());
        Some(text.into())
    }

    fn as_number(&self) -> Option<Self::Number> {
        Value::as_number(looked_at(self))
    }

    fn as_boolean(&self) -> Option<bool> {
        Value::as_bool(looked_at(self))
    }

    fn is_null(&self) -> bool {
        Value::is_null(looked_at(self))
    }

    fn json_type(&self) -> JsonType {
        Node::<SerdeJson>::json_type(&looked_at(self))
    }

    fn equals_value(&self, expected: &Value) -> bool {
        cmp::equal(looked_at(self), expected)
    }

    /// The validator asks for this once for each error, which may copy it. Messages do not quote
    /// values, so null stands for a large one.
    fn to_value(&self) -> Cow<'a, Value> {
        spend(ERROR_BYTES.get());
        match self {
            // For a pattern that it has given up on, it looks the string up from the root.
            _ if std::ptr::from_ref(*self).addr() == ROOT.get() => Cow::Owned(skeleton(self)),
            Value::Object(members) => {
                // An error may list the names of all the members.
                spend(members.keys().map(|name| name.len() + size_of::<String>()).sum());
                Cow::Owned(Value::Null)
            }
            Value::Array(_) => Cow::Owned(Value::Null),
            Value::String(text) if text.len() > MAX_COPIED_BYTES => Cow::Owned(Value::Null),
            _ => Cow::Borrowed(self),
        }
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Node::<SerdeJson>::identity(&looked_at(self))
    }
}

/// A copy with null for every string, number and boolean.
fn skeleton(value: &Value) -> Value {
    spend(size_of::<Value>());
    match value {
        Value::Array(items) => items.iter().map(skeleton).collect(),
        Value::Object(members) => {
            spend(members.keys().map(|name| name.len() + size_of::<String>()).sum());
            members.iter().map(|(name, member)| (name.clone(), skeleton(member))).collect()
        }
        _ => Value::Null,
    }
}

type Member<'a> = (&'a String, &'a Value);

impl<'a> Object<'a, Metered> for &'a Map<String, Value> {
    type Node = &'a Value;
    type MemberName = &'a String;
    type MembersIter = std::iter::Inspect<serde_json::map::Iter<'a>, fn(&Member<'a>)>;

    fn len(&self) -> usize {
        Map::len(self)
    }

    fn get(&self, key: &String) -> Option<&'a Value> {
        spend_on_scan(key.as_bytes());
        Object::<SerdeJson>::get(self, key)
    }

    fn members(&self) -> Self::MembersIter {
        Map::iter(self).inspect(|(name, _)| spend_on_scan(name.as_bytes()))
    }
}

impl<'a> Array<'a, Metered> for &'a [Value] {
    type Node = &'a Value;
    type ElementsIter = std::iter::Map<std::slice::Iter<'a, Value>, fn(&Value) -> &Value>;

    fn len(&self) -> usize {
        <[Value]>::len(self)
    }

    fn elements(&self) -> Self::ElementsIter {
        <[Value]>::iter(self).map(looked_at)
    }

    /// The validator's own hash lets a caller choose items that collide, such as long integers.
    fn is_unique(&self) -> bool {
        let state = RandomState::new();
        let mut seen = HashMap::new();
        self.iter().all(|item| {
            seen.insert(hash(item, &state), item).is_none_or(|earlier| !cmp::equal(earlier, item))
        })
    }
}

/// The same for values that JSON Schema takes as equal: `1` and `1.0`, and members in any order.
fn hash(value: &Value, state: &RandomState) -> u64 {
    let hash_text = |text: &str| {
        spend_on_scan(text.as_bytes());
        state.hash_one(text)
    };
    match looked_at(value) {
        Value::Number(number) => {
            let float = number.as_f64().unwrap_or_default();
            let is_whole = float.fract() == 0.0 && float.abs() <= u64::MAX as f64;
            match number.as_i128().or(is_whole.then_some(float as i128)) {
                Some(whole) => state.hash_one(whole),
                None => state.hash_one(float.to_bits()),
            }
        }
        Value::String(text) => hash_text(text),
        Value::Array(items) => {
            items.iter().fold(0, |before, item| state.hash_one((before, hash(item, state))))
        }
        Value::Object(members) => members.iter().fold(1, |others, (name, member)| {
            others ^ state.hash_one((hash_text(name), hash(member, state)))
        }),
        Value::Null | Value::Bool(_) => state.hash_one(value),
    }
}
