//! `ignore_warnings` on an entry, which holds for whatever is written in that entry.

use schemars::JsonSchema;

use super::collection::List;
use super::read::Read;
use super::scalar::Choice;
use super::value::Fixed;
use crate::config::context::Load;
use crate::config::diagnostics::{IGNORE_WARNINGS, Span, Warning};
use crate::config::yaml::Node;

/// A type of its own, so that the schema lists the names once.
#[derive(JsonSchema)]
#[schemars(description = "Names of warnings.")]
pub struct WarningNames(List<Fixed<Warning>>);

impl WarningNames {
    pub fn iter(&self) -> impl Iterator<Item = Warning> {
        self.0.iter().map(|name| name.0)
    }
}

impl Read for WarningNames {
    fn read(node: &Node, label: &str, load: &mut Load) -> Option<Self> {
        List::read(node, label, load).map(Self)
    }
}

impl Choice for Warning {}

/// Has `load` drop the warnings that `entry` ignores.
pub fn ignore_warnings_in(entry: &Node, load: &mut Load) {
    let Some(written) = entry.get(IGNORE_WARNINGS) else { return };
    let Some(names) = WarningNames::read(written, IGNORE_WARNINGS, load) else { return };
    let spans = all_spans(entry);
    for name in names.iter() {
        load.ignored_warnings.add_at(name, &spans);
    }
}

/// Those of its keys and values, however deep, which an alias may have brought from elsewhere.
fn all_spans(root: &Node) -> Vec<Span> {
    let mut spans = Vec::new();
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        spans.push(node.span);
        pending.extend(node.items());
        for entry in node.entries() {
            spans.push(entry.key.span);
            pending.push(&entry.value);
        }
    }
    spans
}
