//! The changes to `managed.yaml` that nobody asks for: its migration, and its list `displaced`.

use std::collections::BTreeSet;

use serde_json::json;

use super::accounts::account_of;
use super::contents::Contents;
use super::section::Section;
use crate::config::desired::ManagedUpdate;
use crate::config::entry::text_of;
use crate::config::format::{MANAGED_VERSION, displaced_key_label, displaced_label};

impl Contents {
    /// `update` must come from a load of these contents.
    pub fn apply(&mut self, update: &ManagedUpdate) {
        if let Some(had_everything) = &update.had_everything {
            self.migrate_from_version_1(had_everything);
        }
        self.displaced.extend(update.displaced.iter().cloned());
    }

    fn migrate_from_version_1(&mut self, had_everything: &BTreeSet<String>) {
        self.version = MANAGED_VERSION;
        for user in self.list_mut(Section::Users) {
            let has_lists = user.get("allow").is_some() || user.get("roles").is_some();
            if !has_lists
                && had_everything.contains(&text_of(&user["name"]))
                && let Some(fields) = user.as_object_mut()
            {
                fields.insert("allow".into(), json!(["*"]));
            }
        }
    }

    /// Takes what has been deleted off the list `displaced`, so that its name can be used again.
    pub fn prune_displaced(&mut self) {
        let mut existing = BTreeSet::new();
        for section in [Section::Servers, Section::Roles, Section::Users] {
            for entry in self.list(section) {
                existing.insert(displaced_label(section.noun(), &text_of(&entry["name"])));
            }
        }
        for key in &self.keys {
            let (user, name) = (text_of(&key["user"]), text_of(&key["name"]));
            existing.insert(displaced_key_label(&user, account_of(key), &name));
        }
        self.displaced.retain(|label| existing.contains(label));
    }
}
