//! Keeping entries as they were written, for the console and `remora plan`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::names::group_of;
use crate::config::context::Load;
use crate::config::desired::AsWritten;
use crate::config::entry::Entry;
use crate::config::format::{IncludedFile, Section, TopFile};
use crate::config::yaml::{Node, to_json_as_written, to_json_lossless};

/// Must be called after the entry has been built, because that reads the files that it names.
pub fn as_written(load: &Load, node: &Node) -> Entry {
    let managed = load.is_managed(node.span);
    Entry {
        managed,
        // What is shown of a managed entry comes back with the next edit.
        written: if managed { to_json_lossless(node) } else { to_json_as_written(node) },
        referenced_files: referenced_files(load, node),
    }
}

pub fn settings_and_tools(load: &Load, top: &TopFile, files: &[IncludedFile]) -> AsWritten {
    let mut tools = BTreeMap::new();
    for file in files {
        let defaults = match &file.defaults {
            Some(defaults) => as_written(load, &defaults.node),
            None => Entry::default(),
        };
        for tool in file.tools() {
            let entry = as_written(load, &tool.node).with_defaults(&defaults);
            tools.insert(format!("{}/{}", group_of(tool, file), tool.name), entry);
        }
    }
    let declaration_keys: Vec<_> = IncludedFile::keys().collect();
    let settings = as_written(load, &top.node.without(&declaration_keys));
    AsWritten { settings, tools, is_partial: load.skipped_a_file }
}

/// The text of the files that the fields below `root` name, by the field's dotted path.
fn referenced_files(load: &Load, root: &Node) -> BTreeMap<String, Arc<str>> {
    let mut files = BTreeMap::new();
    if load.referenced_files.is_empty() {
        return files;
    }
    let mut pending = vec![(String::new(), root)];
    while let Some((path, node)) = pending.pop() {
        for entry in node.entries() {
            let key = &entry.key;
            let child = if path.is_empty() { key.to_string() } else { format!("{path}.{key}") };
            pending.push((child, &entry.value));
        }
        if node.as_str().is_some()
            && let Some(text) = load.referenced_files.get(&node.span)
        {
            files.insert(path, text.clone());
        }
    }
    files
}
