//! `remora.lock`: what each server ran and offered when somebody last reviewed it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Action, Difference, field_changes};
use crate::secret::Redactor;

pub const LOCK_FILE: &str = "remora.lock";
const FORMAT: u32 = 1;
const HEADING: &str =
    "# Written by `remora lock`. Commit it, and review its changes as you would code.\n";

/// Definitions by name or URI, each without that field.
pub type Definitions = BTreeMap<String, Value>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    version: u32,
    pub servers: BTreeMap<String, Arc<Pin>>,
}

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
}

/// Why a lockfile cannot be used, and the line and column that show it.
pub(super) type Unusable = (String, (usize, usize));

impl Lock {
    pub fn new(servers: BTreeMap<String, Arc<Pin>>) -> Self {
        Self { version: FORMAT, servers }
    }

    pub fn path_for(config: &Path) -> PathBuf {
        config.with_file_name(LOCK_FILE)
    }

    pub(super) fn parse(text: &str) -> Result<Self, Unusable> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }

        let outcome = serde_yaml::from_str::<Self>(text);
        let version = match &outcome {
            Ok(lock) => Some(lock.version),
            Err(_) => serde_yaml::from_str::<Header>(text).ok().map(|header| header.version),
        };
        if version > Some(FORMAT) {
            return Err(("it was written by a newer Remora; upgrade this one".into(), (1, 0)));
        }
        outcome.map_err(|error| {
            let place =
                error.location().map_or((1, 0), |at| (at.line(), at.column().saturating_sub(1)));
            (format!("{error}; restore it, or delete it and run `remora lock`"), place)
        })
    }

    /// Refuses to give what a load would refuse or read otherwise.
    pub fn to_text(&self) -> anyhow::Result<String> {
        let text = HEADING.to_owned() + &serde_yaml::to_string(self)?;
        anyhow::ensure!(
            text.len() as u64 <= super::inputs::MAX_FILE_SIZE,
            "{LOCK_FILE} would be larger than 16 MiB"
        );
        anyhow::ensure!(
            Self::parse(&text).as_ref() == Ok(self),
            "a definition cannot be written as YAML"
        );
        Ok(text)
    }
}

impl Pin {
    /// In the order of the protocol's listings, each with what rules put before its names.
    pub fn lists(&self) -> [(&'static str, &Definitions); 4] {
        [
            ("", &self.tools),
            ("prompt:", &self.prompts),
            ("resource:", &self.resources),
            ("resource:", &self.resource_templates),
        ]
    }

    /// A definition as it is locked: keys in order, and no secret that the server echoed.
    pub fn canonical(value: Value, redactor: &Redactor) -> Value {
        match value {
            Value::String(text) => redactor.redact(&text).into(),
            Value::Array(items) => {
                items.into_iter().map(|item| Self::canonical(item, redactor)).collect()
            }
            Value::Object(fields) => {
                let field = |(key, value): (String, _)| {
                    (redactor.redact(&key).into_owned(), Self::canonical(value, redactor))
                };
                fields.into_iter().map(field).collect::<BTreeMap<_, _>>().into_iter().collect()
            }
            other => other,
        }
    }

    /// What it offers otherwise in `other`, under the names that rules use.
    pub fn differences(&self, other: &Self) -> Vec<Difference> {
        let mut found = Vec::new();
        let instructions =
            [self, other].map(|pin| pin.instructions.as_ref().map(|text| json!({"text": text})));
        found.extend(Difference::of(
            "(instructions)".into(),
            instructions[0].as_ref(),
            instructions[1].as_ref(),
        ));
        for ((prefix, before), (_, after)) in self.lists().into_iter().zip(other.lists()) {
            for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                found.extend(Difference::of(
                    format!("{prefix}{name}"),
                    before.get(name),
                    after.get(name),
                ));
            }
        }
        found
    }
}

impl Difference {
    /// Of something new, all is shown; of something gone, nothing.
    pub fn of(name: String, before: Option<&Value>, after: Option<&Value>) -> Option<Self> {
        let nothing = json!({});
        (before != after).then(|| Self {
            name,
            action: Action::between(before, after),
            fields: after
                .map(|after| field_changes(before.unwrap_or(&nothing), after))
                .unwrap_or_default(),
        })
    }
}
