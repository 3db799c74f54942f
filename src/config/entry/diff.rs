//! The differences between two entries or two definitions, field by field.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Added,
    Changed,
    Removed,
}

impl Action {
    pub fn between<T>(before: Option<T>, after: Option<T>) -> Self {
        match (before, after) {
            (None, _) => Self::Added,
            (_, None) => Self::Removed,
            _ => Self::Changed,
        }
    }
}

/// Something with a name that was added, changed or removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub name: String,
    pub action: Action,
    pub fields: Vec<FieldChange>,
}

impl Difference {
    /// `None` if the two are equal. It lists every field of an addition, and none of a removal.
    /// Nothing is masked, so the values must hold no secret.
    pub fn of(name: String, before: Option<&Value>, after: Option<&Value>) -> Option<Self> {
        if before == after {
            return None;
        }
        let fields = match after {
            Some(after) => field_changes(before.unwrap_or(&json!({})), after),
            None => Vec::new(),
        };
        Some(Self { name, action: Action::between(before, after), fields })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldChange {
    /// Such as `inputSchema.properties.limit.maximum`.
    pub field: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
    /// What changed, if the values do not show it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// Nothing is masked, so the values must hold no secret.
pub fn field_changes(before: &Value, after: &Value) -> Vec<FieldChange> {
    let changes = unequal_fields(before, after).into_iter().map(|field| FieldChange {
        field: field.path.join("."),
        before: field.before.cloned(),
        after: field.after.cloned(),
        note: None,
    });
    changes.collect()
}

/// The same field on two sides. `None` where a side lacks it.
pub struct FieldPair<'a> {
    pub path: Vec<&'a str>,
    pub before: Option<&'a Value>,
    pub after: Option<&'a Value>,
}

/// The innermost fields that differ, sorted by path. A list is compared as a whole.
pub fn unequal_fields<'a>(before: &'a Value, after: &'a Value) -> Vec<FieldPair<'a>> {
    let root = FieldPair { path: Vec::new(), before: Some(before), after: Some(after) };
    let mut unequal = Vec::new();
    root.collect_unequal(&mut unequal);
    unequal
}

impl<'a> FieldPair<'a> {
    fn collect_unequal(self, unequal: &mut Vec<Self>) {
        if self.before == self.after {
            return;
        }
        let keys = self.child_keys();
        if keys.is_empty() {
            unequal.push(self);
            return;
        }
        for key in keys {
            let child = Self {
                path: [&self.path[..], &[key]].concat(),
                before: self.before.and_then(|before| before.get(key)),
                after: self.after.and_then(|after| after.get(key)),
            };
            child.collect_unequal(unequal);
        }
    }

    /// The keys of both sides. Empty if a side has a value that is not an object.
    fn child_keys(&self) -> BTreeSet<&'a str> {
        let mut keys = BTreeSet::new();
        for side in [self.before, self.after].into_iter().flatten() {
            let Some(fields) = side.as_object() else { return BTreeSet::new() };
            keys.extend(fields.keys().map(String::as_str));
        }
        keys
    }
}
