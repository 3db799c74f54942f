//! An entry as its file has it, and the same with its secrets masked.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::FieldChange;
use super::change::{Unequal, unequal};
use super::format::as_written;
use super::loader::Load;
use super::reference::ENCRYPTED;
use super::yaml::Node;
use crate::secret::MASK;
use crate::secret::{is_sensitive_name, secret_arguments};

/// Mappings in which any value may be a secret, and keys whose own value is one.
const SECRET_BELOW: &[&str] =
    &["env", "headers", "args", "secrets", "params", "body", "variables", "request_mapping"];
const SECRET: &[&str] = &["token", "client_secret", "key", "password", "password_hash", "body"];
const URLS: &[&str] = &[
    "url",
    "base_url",
    "address",
    "spec",
    "context",
    "auth_url",
    "token_url",
    "otlp_endpoint",
    "host",
];

/// A server, user or role in the shape of the file, with its references unexpanded.
#[derive(Clone, Default, PartialEq)]
pub struct Entry {
    /// Whether it lies in `managed.yaml`. If not, it is read-only, and its `place` names its file.
    pub managed: bool,
    written: Value,
    /// The text of the files that its fields name.
    contents: BTreeMap<String, Arc<str>>,
}

impl Entry {
    pub(super) fn new(node: &Node, load: &Load) -> Self {
        let mut contents = BTreeMap::new();
        let mut pending =
            Vec::from_iter((!load.contents.is_empty()).then_some((String::new(), node)));
        while let Some((path, node)) = pending.pop() {
            let below =
                |key: &str| if path.is_empty() { key.into() } else { format!("{path}.{key}") };
            pending.extend(node.entries().iter().map(|entry| (below(&entry.key), &entry.value)));
            if node.text().is_some() {
                contents.extend(load.contents.get(&node.span).map(|text| (path, text.clone())));
            }
        }
        Self { managed: load.is_managed(node.span), written: as_written(node), contents }
    }

    /// A tool with what its file's defaults add to it.
    pub(super) fn over(mut self, defaults: &Self) -> Self {
        fn fill(own: &mut Value, defaults: &Value) {
            let (Some(own), Some(defaults)) = (own.as_object_mut(), defaults.as_object()) else {
                return;
            };
            for (key, default) in defaults {
                let value = own.entry(key).or_insert_with(|| default.clone());
                if matches!(key.as_str(), "backend" | "headers") {
                    fill(value, default);
                }
            }
        }
        fill(&mut self.written, &defaults.written);
        self.contents = defaults.contents.clone().into_iter().chain(self.contents).collect();
        self
    }

    /// What is otherwise in `after`. Of a secret it only says that it changed.
    pub fn changes(&self, after: &Self) -> Vec<FieldChange> {
        let nothing = Value::Object(Map::new());
        let [old, new] = [self, after]
            .map(|entry| if entry.written.is_null() { &nothing } else { &entry.written });
        let places = unequal(old, new);
        // What either side holds as a secret is masked on both, as when a URL stops being private.
        let secrets = if places.is_empty() {
            Vec::new()
        } else {
            [secret_places(old), secret_places(new)].concat()
        };
        let shown = [old, new].map(|side| masked_at(side, &secrets));
        let mut changes = Vec::new();
        for Unequal { path, before, after } in places {
            let find = |(side, value): (&Value, Option<&Value>)| {
                value
                    .map(|_| path.iter().try_fold(side, Value::get).cloned().unwrap_or(MASK.into()))
            };
            let field = path.join(".");
            let is_secret = is_sensitive_name(&field)
                || after.is_some_and(|value| text_of(value).starts_with(ENCRYPTED));
            let [before, after] = [(&shown[0], before), (&shown[1], after)].map(find);
            let note = (before == after).then(|| {
                if is_secret { "secret changed" } else { "value changed (not shown)" }.into()
            });
            changes.push(FieldChange { field, before, after, note });
        }
        for (field, text) in &after.contents {
            if self.contents.get(field).is_some_and(|old| old != text) {
                let note = Some("the file's contents changed".into());
                changes.push(FieldChange { field: field.clone(), before: None, after: None, note });
            }
        }
        changes
    }

    /// With `***` for every secret that is written out or encrypted.
    pub fn masked(&self) -> Value {
        masked(&self.written)
    }
}

pub(super) fn masked(entry: &Value) -> Value {
    masked_at(entry, &secret_places(entry))
}

fn masked_at(entry: &Value, places: &[String]) -> Value {
    let mut masked = entry.clone();
    for pointer in places {
        if let Some(value) = masked.pointer_mut(pointer) {
            *value = value.as_str().map_or_else(|| MASK.into(), mask).into();
        }
    }
    masked
}

/// JSON pointers to the values in an entry that are or may be secrets.
pub(super) fn secret_places(entry: &Value) -> Vec<String> {
    let mut places = Vec::new();
    let is_private = entry.get("backend").unwrap_or(entry)["auth"]["type"] == "private_url";
    let mut pending = vec![(String::new(), "", entry)];
    while let Some((pointer, key, value)) = pending.pop() {
        let below =
            |step: &str| format!("{pointer}/{}", step.replace('~', "~0").replace('/', "~1"));
        match value {
            Value::Object(_) if matches!(key, "overrides" | "input") => {}
            Value::Object(fields) if SECRET_BELOW.contains(&key) => {
                places.extend(fields.keys().map(|name| below(name)))
            }
            Value::Object(fields) => {
                pending.extend(fields.iter().map(|(name, value)| (below(name), &**name, value)))
            }
            Value::Array(items) => {
                let words: Vec<String> = items.iter().map(text_of).collect();
                let flagged = secret_arguments(&words).map(|(index, _)| index).collect::<Vec<_>>();
                for (index, item) in items.iter().enumerate() {
                    let is_flagged = is_command(key) && flagged.contains(&index);
                    pending.push((
                        below(&index.to_string()),
                        if is_flagged { "token" } else { key },
                        item,
                    ));
                }
            }
            Value::Null => {}
            _ if holds_secret(key, &text_of(value), is_private) => places.push(pointer),
            _ => {}
        }
    }
    places
}

pub(super) fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn is_command(key: &str) -> bool {
    matches!(key, "command" | "entrypoint")
}

fn holds_secret(key: &str, text: &str, is_private: bool) -> bool {
    let words: Vec<String> = text.split_whitespace().map(String::from).collect();
    let has_credentials = |word: &String| {
        let authority = word.split_once("://").and_then(|(_, rest)| rest.split('/').next());
        authority.is_some_and(|authority| authority.contains('@'))
            || word.contains('?') && word.contains('=')
    };
    SECRET.contains(&key)
        || text.starts_with(ENCRYPTED)
        || URLS.contains(&key) && text.contains(":-")
        || matches!(key, "url" | "base_url" | "address") && is_private
        || (URLS.contains(&key) || is_command(key)) && words.iter().any(has_credentials)
        || is_command(key) && secret_arguments(&words).next().is_some()
}

/// References stay, with a short word such as `Bearer ` around them. Their defaults do not.
fn mask(text: &str) -> String {
    if text.starts_with("$.input") {
        return text.into();
    }
    let (mut masked, mut rest) = (String::new(), text);
    let literal = |piece: &str| {
        let is_label = piece.len() <= 24 && !piece.contains(|c: char| c.is_ascii_digit());
        if is_label && piece.ends_with([' ', '=', ':', '/']) || piece.is_empty() {
            piece.to_owned()
        } else {
            MASK.into()
        }
    };
    while let Some((before, (inner, after))) =
        rest.split_once("${").and_then(|(before, after)| Some((before, after.split_once('}')?)))
    {
        if before.ends_with('$') {
            break;
        }
        let inner =
            inner.split_once(":-").map_or(inner.into(), |(name, _)| format!("{name}:-{MASK}"));
        masked += &format!("{}${{{inner}}}", literal(before));
        rest = after;
    }
    masked + if rest.is_empty() && !text.is_empty() { "" } else { MASK }
}
