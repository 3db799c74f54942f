//! [`Entry`]: one entry as its file has it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::diff::{FieldChange, unequal_fields};
use super::mask::{ENCRYPTED_PREFIX, masked, masked_at, secret_pointers, text_of};
use crate::config::diagnostics::{IGNORE_WARNINGS, Warning};
use crate::secret::{MASK, is_sensitive_name};

/// A server, tool, role, user or key in the shape of the file, with its references unexpanded.
#[derive(Clone, Default)]
pub struct Entry {
    /// Whether it is in `managed.yaml`. If not, the admin API cannot change it.
    pub managed: bool,
    /// May hold secrets, so it leaves `config` only masked.
    pub(in crate::config) written: Value,
    /// The text of the files that its fields name, by the field's path, such as `tls.ca_file`.
    pub(in crate::config) referenced_files: BTreeMap<String, Arc<str>>,
}

impl Entry {
    /// Whether its `ignore_warnings` has this one.
    pub fn ignores(&self, warning: Warning) -> bool {
        let name = Value::from(warning.name());
        match &self.written[IGNORE_WARNINGS] {
            Value::Array(names) => names.contains(&name),
            only => *only == name,
        }
    }

    /// With `***` for every secret that is written out or encrypted.
    pub fn masked(&self) -> Value {
        masked(&self.written)
    }

    /// This tool with what its file's `defaults` add to it.
    pub(in crate::config) fn with_defaults(mut self, defaults: &Self) -> Self {
        fill_defaults(&mut self.written, &defaults.written);
        for (field, text) in &defaults.referenced_files {
            self.referenced_files.entry(field.clone()).or_insert_with(|| text.clone());
        }
        self
    }

    /// What is different in `after`. Of a secret it only says that it changed.
    pub fn changes(&self, after: &Self) -> Vec<FieldChange> {
        let empty = Value::Object(Map::new());
        let old = if self.written.is_null() { &empty } else { &self.written };
        let new = if after.written.is_null() { &empty } else { &after.written };
        let mut changes = masked_changes(old, new);
        changes.extend(changed_pattern_order(old, new));
        for (field, text) in &after.referenced_files {
            if self.referenced_files.get(field).is_some_and(|old_text| old_text != text) {
                let note = Some("the file's contents changed".into());
                changes.push(FieldChange { field: field.clone(), before: None, after: None, note });
            }
        }
        changes
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        let Self { managed, written, referenced_files } = self;
        (managed, written, referenced_files)
            == (&other.managed, &other.written, &other.referenced_files)
            && override_patterns(written) == override_patterns(&other.written)
    }
}

/// The patterns of a server's `overrides`. Their order matters, and `==` on JSON does not see it.
pub fn override_patterns(server: &Value) -> Vec<&str> {
    let keys = server["overrides"].as_object().into_iter().flat_map(Map::keys);
    keys.map(String::as_str).filter(|key| key.contains('*')).collect()
}

/// `None` unless the patterns that both have are in another order.
fn changed_pattern_order(old: &Value, new: &Value) -> Option<FieldChange> {
    let (before, after) = (override_patterns(old), override_patterns(new));
    let (in_before, in_after) = (HashSet::<_>::from_iter(&before), HashSet::<_>::from_iter(&after));
    let kept_before = before.iter().filter(|key| in_after.contains(key));
    let kept_after = after.iter().filter(|key| in_before.contains(key));
    kept_before.ne(kept_after).then(|| FieldChange {
        field: "overrides (order of patterns)".into(),
        before: Some(json!(before.join(", "))),
        after: Some(json!(after.join(", "))),
        note: None,
    })
}

/// Adds the keys that `own` lacks. Only `backend` and `headers` are merged key by key.
fn fill_defaults(own: &mut Value, defaults: &Value) {
    let (Some(own), Some(defaults)) = (own.as_object_mut(), defaults.as_object()) else { return };
    for (key, default) in defaults {
        let value = own.entry(key).or_insert_with(|| default.clone());
        if matches!(key.as_str(), "backend" | "headers") {
            fill_defaults(value, default);
        }
    }
}

fn masked_changes(old: &Value, new: &Value) -> Vec<FieldChange> {
    let unequal = unequal_fields(old, new);
    if unequal.is_empty() {
        return Vec::new();
    }
    // A secret on either side is masked on both, as when a URL stops being private.
    let secrets = [secret_pointers(old), secret_pointers(new)].concat();
    let masked_old = masked_at(old, &secrets);
    let masked_new = masked_at(new, &secrets);

    let mut changes = Vec::new();
    for pair in unequal {
        let field = pair.path.join(".");
        let before = pair.before.map(|_| masked_field(&masked_old, &pair.path));
        let after = pair.after.map(|_| masked_field(&masked_new, &pair.path));
        let is_secret = is_sensitive_name(&field)
            || pair.after.is_some_and(|value| text_of(value).starts_with(ENCRYPTED_PREFIX));
        let note = if before != after {
            None
        } else if is_secret {
            Some("secret changed".into())
        } else {
            Some("value changed (not shown)".into())
        };
        changes.push(FieldChange { field, before, after, note });
    }
    changes
}

/// The field at `path`, or the mask if a whole object above it was masked.
fn masked_field(masked: &Value, path: &[&str]) -> Value {
    path.iter().try_fold(masked, Value::get).cloned().unwrap_or_else(|| MASK.into())
}
