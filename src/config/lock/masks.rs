//! Keeping secrets out of a pin, and comparing pins that have masks where the secrets were.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::pin::{Definitions, Pin, canonical};
use crate::policy::HttpOperation;
use crate::secret::{HIDDEN, Hider, MASK};

impl Pin {
    /// A copy with `change` applied to its instructions, and to every name, key and string.
    fn map_text(&self, change: &impl Fn(&str) -> String) -> Self {
        let map = |definitions: &Definitions| {
            let entries = definitions.iter();
            entries
                .map(|(name, fields)| (change(name), canonical(fields.clone(), change)))
                .collect()
        };
        Self {
            image: self.image.clone(),
            digest: self.digest.clone(),
            package: self.package.clone(),
            versions: self.versions.clone(),
            capabilities: self.capabilities.clone(),
            instructions: self.instructions.as_deref().map(change),
            tools: map(&self.tools),
            prompts: map(&self.prompts),
            resources: map(&self.resources),
            resource_templates: map(&self.resource_templates),
            operations: self.map_operations(change),
        }
    }

    /// Operations are never served, so one mask does for all of their secrets.
    fn map_operations(&self, change: &impl Fn(&str) -> String) -> BTreeMap<String, HttpOperation> {
        let change = |text: &str| with_one_mask(&change(text));
        let operations = self.operations.iter();
        operations.map(|(name, operation)| (change(name), operation.map_text(change))).collect()
    }

    /// A lockfile may hold a value that was not known as a credential when it was written.
    pub fn without_credentials(&self, hider: &Hider) -> Self {
        self.map_text(&|text| hider.hide_text(text).into_owned())
    }

    /// As the lockfile spells it, which has one mask for credentials and other secrets alike.
    pub fn with_plain_masks(&self) -> Self {
        self.map_text(&with_one_mask)
    }

    /// A copy that spells as `other` does whatever is the same in both but for its masks.
    pub fn with_masks_of(&self, other: &Self) -> Self {
        let is_same_text = self.instructions.as_deref().map(with_one_mask)
            == other.instructions.as_deref().map(with_one_mask);
        Self {
            image: self.image.clone(),
            digest: self.digest.clone(),
            package: self.package.clone(),
            versions: self.versions.clone(),
            capabilities: self.capabilities.clone(),
            instructions: if is_same_text { other } else { self }.instructions.clone(),
            tools: respell(&self.tools, &other.tools),
            prompts: respell(&self.prompts, &other.prompts),
            resources: respell(&self.resources, &other.resources),
            resource_templates: respell(&self.resource_templates, &other.resource_templates),
            operations: self.operations.clone(),
        }
    }
}

fn respell(own: &Definitions, others: &Definitions) -> Definitions {
    let by_name: HashMap<_, _> =
        others.iter().map(|other| (with_one_mask(other.0), other)).collect();
    let comparable = |fields: &Value| canonical(fields.clone(), &with_one_mask);
    let mut respelled = Definitions::new();
    for (name, fields) in own {
        let (name, fields) = match by_name.get(&with_one_mask(name)) {
            Some(&other) if other.1 == fields || comparable(other.1) == comparable(fields) => other,
            _ => (name, fields),
        };
        respelled.insert(name.clone(), fields.clone());
    }
    respelled
}

fn with_one_mask(text: &str) -> String {
    text.replace(HIDDEN, MASK)
}
