//! What the lockfile holds for one server.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::entry::Difference;
use crate::policy::HttpOperation;
use crate::protocol::Json;
use crate::protocol::apps::ToolUi;
use crate::secret::Redactor;

/// Definitions by name or URI, each without that field.
pub type Definitions = BTreeMap<String, Value>;

/// One server, in its own names and before `expose`, `hide` and `overrides`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pin {
    /// The image as the files named it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// `NAME@sha256:…`, or the bare id of an image that no registry has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The package and its `with`, as the files asked for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
    /// What those resolved to, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub versions: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub capabilities: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tools: Definitions,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub prompts: Definitions,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: Definitions,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resource_templates: Definitions,
    /// By tool. Only for an OpenAPI server that chooses its tools by tag, path or method.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub operations: BTreeMap<String, HttpOperation>,
}

impl Pin {
    /// The four lists in the protocol's order, each with the prefix that rules give its names.
    pub fn lists(&self) -> [(&'static str, &Definitions); 4] {
        [
            ("", &self.tools),
            ("prompt:", &self.prompts),
            ("resource:", &self.resources),
            ("resource:", &self.resource_templates),
        ]
    }

    /// The URIs of a tool's pages.
    pub fn pages_of(&self, tool: &str) -> Vec<String> {
        let meta = self.tools.get(tool).and_then(|definition| definition.get("_meta"));
        let meta = meta.and_then(|meta| Json::of(meta).object().ok());
        meta.map(|meta| ToolUi::of_meta(&meta).pages).unwrap_or_default()
    }

    /// Leaves only the pages that its tools name.
    pub fn remove_resources(&mut self) {
        let pages: BTreeSet<_> = self.tools.keys().flat_map(|tool| self.pages_of(tool)).collect();
        self.resources.retain(|uri, _| pages.contains(uri));
        self.resource_templates.clear();
    }

    /// A definition as it is locked: with sorted keys, and no secret that the server echoed.
    pub fn canonical(value: Value, redactor: &Redactor) -> Value {
        canonical(value, &|text| redactor.redact(text).into_owned())
    }

    /// How what `after` offers differs from this, under the names that rules use.
    pub fn differences(&self, after: &Self) -> Vec<Difference> {
        let instructions = |pin: &Self| pin.instructions.as_ref().map(|text| json!({"text": text}));
        let mut differences = Vec::new();
        differences.extend(Difference::of(
            "(instructions)".into(),
            instructions(self).as_ref(),
            instructions(after).as_ref(),
        ));
        for ((prefix, old), (_, new)) in self.lists().into_iter().zip(after.lists()) {
            let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
            differences.extend(names.into_iter().filter_map(|name| {
                Difference::of(format!("{prefix}{name}"), old.get(name), new.get(name))
            }));
        }
        for (name, old) in &self.operations {
            if let Some(new) = after.operations.get(name) {
                let name = format!("{name} (operation)");
                differences.extend(Difference::of(name, Some(&json!(old)), Some(&json!(new))));
            }
        }
        differences
    }

    /// Whether both have the tool's operation, and it is not the same.
    pub fn has_other_operation(&self, other: &Self, tool: &str) -> bool {
        let operations = self.operations.get(tool).zip(other.operations.get(tool));
        operations.is_some_and(|(own, other)| own != other)
    }
}

/// `value` with sorted keys, and with `change` applied to every key and string.
pub(super) fn canonical(value: Value, change: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(&text).into(),
        Value::Array(items) => items.into_iter().map(|item| canonical(item, change)).collect(),
        Value::Object(fields) => {
            let mut sorted = BTreeMap::new();
            for (key, field) in fields {
                sorted.insert(change(&key), canonical(field, change));
            }
            sorted.into_iter().collect()
        }
        other => other,
    }
}
