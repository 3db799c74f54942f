//! Building declared tools.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jsonschema::PatternCache;

use super::backend::BackendBuilder;
use super::holders::Holders;
use super::names::{NameSet, check_tool_name, group_of, is_tool_name, merged_name_of, prefix_of};
use super::proto::ProtoCache;
use super::scope::resolve;
use super::{input, path, places};
use crate::config::context::Load;
use crate::config::desired::{Settings, Tool};
use crate::config::format::{AnnotationsEntry, IncludedFile, ToolEntry, value_of};

pub fn build_all(
    load: &mut Load,
    files: &[IncludedFile],
    settings: &Settings,
    holders: &Holders,
) -> Vec<Arc<Tool>> {
    let mut builder = ToolBuilder {
        holders,
        default_timeout: settings.limits.declared_timeout,
        protos: ProtoCache::default(),
        patterns: PatternCache::new(),
    };
    let mut names = NameSet::default();
    let mut names_by_group = HashMap::<_, NameSet>::new();
    let mut tools = Vec::new();
    for file in files {
        for entry in file.tools() {
            check_tool_name(load, &entry.name);
            let merged_name = merged_name_of(entry, file);
            if is_tool_name(&entry.name) && !is_tool_name(&merged_name) {
                let message = "with `defaults.prefix`, this is no name that clients take: up to 64 \
                               letters, digits, `_` and `-`";
                load.error(entry.name.span, message);
            }
            if names.declare(load, "tool", &merged_name) {
                let of_group = names_by_group.entry(group_of(entry, file).text).or_default();
                of_group.declare(load, "tool", &entry.name);
            }
            tools.extend(builder.build(load, entry, file).map(Arc::new));
        }
    }
    tools
}

/// What the tools of one load share.
struct ToolBuilder<'a> {
    holders: &'a Holders,
    default_timeout: Duration,
    protos: ProtoCache,
    /// The compiled regular expressions of the tools' schemas.
    patterns: PatternCache,
}

impl ToolBuilder<'_> {
    fn build(&mut self, load: &mut Load, entry: &ToolEntry, file: &IncludedFile) -> Option<Tool> {
        let defaults = file.defaults.as_ref();
        let input = entry.input.as_ref().and_then(|args| input::build(load, args, &self.patterns));
        let select = entry
            .select
            .as_ref()
            .and_then(|text| path::select(text).unwrap_or_else(|fault| load.reject(fault)));
        let output = value_of(&entry.output).or_else(|| value_of(&defaults?.output));

        let group = group_of(entry, file);
        let backend_defaults = defaults.and_then(|defaults| defaults.backend.as_ref());
        let builder = BackendBuilder::new(load, entry, backend_defaults, &group)?;
        // Even a tool that lacks a secret has these.
        let mut places = None;
        let backend = resolve(load, self.holders, "tool", &entry.name, |scope| {
            let backend = builder.build(scope, &mut self.protos)?;
            places = Some(places::build(scope.load, entry, &backend));
            Some(backend)
        })?;

        let mut annotations =
            entry.annotations.as_ref().map(AnnotationsEntry::values).unwrap_or_default();
        if builder.has_safe_method() {
            annotations.read_only.get_or_insert(true);
        }
        Some(Tool {
            name: entry.name.to_string(),
            prefix: prefix_of(entry, file).into(),
            description: entry.description.as_ref().map(|text| text.trim_end().into()),
            server: group.to_string(),
            place: load.place(entry.name.span),
            input,
            unknown_arguments: value_of(&entry.unknown_arguments).unwrap_or_default(),
            places: places?,
            output: output.unwrap_or_default(),
            select,
            result_size: value_of(&entry.result_size),
            annotations,
            timeout: builder.timeout().unwrap_or(self.default_timeout),
            backend,
        })
    }
}
