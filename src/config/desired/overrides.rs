//! A server's `overrides`, and what they come to for one tool.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value};

use super::result_size::ResultSize;
use super::tool::Annotations;
use crate::policy::{Pattern, PatternList};
use crate::protocol::{GjsonPath, Json};

/// Changes to one of a server's tools.
#[derive(Clone, Default, PartialEq)]
pub struct Override {
    /// Never in a pattern's.
    pub name: Option<String>,
    pub description: Option<String>,
    pub annotations: Annotations,
    pub fixed_args: Map<String, Value>,
    /// The arguments that a pattern fixes, and that this tool does not have.
    pub fixed_elsewhere: Vec<String>,
    /// `Some(None)` selects the whole result, and so undoes a pattern's `select`.
    pub select: Option<Option<GjsonPath>>,
    /// Replaces the server's.
    pub result_size: Option<ResultSize>,
}

impl Override {
    /// Takes over what `later` sets, and of its fixed arguments those that `has_argument` accepts.
    fn merge(&mut self, later: &Self, has_argument: impl Fn(&str) -> bool) {
        let Self { name, description, annotations, fixed_args, select, result_size, .. } =
            later.clone();
        self.name = name.or(self.name.take());
        self.description = description.or(self.description.take());
        self.select = select.or(self.select.take());
        self.result_size = result_size.or(self.result_size);
        self.annotations = Annotations {
            read_only: annotations.read_only.or(self.annotations.read_only),
            destructive: annotations.destructive.or(self.annotations.destructive),
            idempotent: annotations.idempotent.or(self.annotations.idempotent),
            open_world: annotations.open_world.or(self.annotations.open_world),
        };
        for (name, value) in fixed_args {
            if has_argument(&name) {
                self.fixed_args.insert(name, value);
            } else {
                self.fixed_elsewhere.push(name);
            }
        }
    }
}

/// Tools are named as their server names them.
pub struct Overrides {
    pub by_name: BTreeMap<String, Override>,
    /// The keys with a `*`, in the order in which they apply.
    pub patterns: PatternList,
    /// For each of `patterns`.
    pub by_pattern: Vec<Override>,
}

impl Overrides {
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty() && self.patterns.is_empty()
    }

    /// What the patterns that match a tool come to, with its own entry last.
    ///
    /// A pattern fixes only the arguments that `input_schema` has. Without that, it fixes them all.
    pub fn of(&self, tool: &str, input_schema: Option<&Json>) -> Option<Cow<'_, Override>> {
        let own = self.by_name.get(tool);
        let mut matching = self.patterns.matching(tool).peekable();
        if matching.peek().is_none() {
            return own.map(Cow::Borrowed);
        }
        let arguments = LazyCell::new(|| input_schema.and_then(argument_names));
        let has_argument = |name: &str| arguments.as_ref().is_none_or(|all| all.contains(name));
        let mut merged = Override::default();
        for position in matching {
            merged.merge(&self.by_pattern[position], has_argument);
        }
        if let Some(own) = own {
            merged.merge(own, |_| true);
        }
        Some(Cow::Owned(merged))
    }

    /// The tool's `read_only`, if an override sets it.
    pub fn read_only(&self, tool: &str) -> Option<bool> {
        let of_patterns = self.patterns.matching(tool).map(|position| &self.by_pattern[position]);
        let in_order = of_patterns.chain(self.by_name.get(tool));
        in_order.filter_map(|changes| changes.annotations.read_only).last()
    }
}

impl FromIterator<(Pattern, Override)> for Overrides {
    fn from_iter<I: IntoIterator<Item = (Pattern, Override)>>(entries: I) -> Self {
        let (named, matched): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|(key, _)| key.is_literal());
        let (patterns, by_pattern): (Vec<_>, _) = matched.into_iter().unzip();
        Self {
            by_name: named.into_iter().map(|(key, it)| (key.as_str().into(), it)).collect(),
            patterns: patterns.into_iter().collect(),
            by_pattern,
        }
    }
}

/// The arguments that a tool's schema names, in any of its branches. `None` if it cannot be read.
pub fn argument_names(input_schema: &Json) -> Option<HashSet<String>> {
    if input_schema.has_too_many_values() {
        return None;
    }
    let root: Value = input_schema.read()?;
    let mut names = HashSet::new();
    let mut followed = HashSet::new();
    let mut pending = vec![&root];
    while let Some(schema) = pending.pop() {
        let items = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
        names.extend(schema["properties"].as_object().into_iter().flat_map(Map::keys).cloned());
        names.extend(items("required").filter_map(Value::as_str).map(String::from));
        pending.extend(["allOf", "anyOf", "oneOf"].into_iter().flat_map(items));
        pending.extend(["then", "else"].into_iter().filter_map(|keyword| schema.get(keyword)));
        if let Some(reference) = schema["$ref"].as_str()
            && followed.insert(reference)
        {
            pending.push(root.pointer(reference.strip_prefix('#')?)?);
        }
    }
    Some(names)
}
