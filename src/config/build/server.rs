//! Building a server: the settings that every variant has, and those of an OpenAPI server.

use std::sync::Arc;

use super::entry::as_written;
use super::holders::Holders;
use super::names::{NameSet, check_tool_name, is_tool_name};
use super::scope::{Scope, resolve};
use super::url::expand_url;
use super::{fixed_args, http, launch, path, selection, spec};
use crate::config::context::{Load, without_references};
use crate::config::desired::{
    OpenApi, Override, Overrides, Personalize, Resolved, SWITCHED_OFF, Server, ServerKind,
};
use crate::config::diagnostics::{Fault, Warning};
use crate::config::format::{
    AnnotationsEntry, Any, OverrideEntry, ServerEntry, ServerVariant, value_of,
};
use crate::config::lock::Pin;
use crate::config::yaml::Text;
use crate::policy::{Pattern, PatternList, SubjectKind, loose_uri_pattern, normalize_uri};

/// As much as a server itself may send.
const MAX_INSTRUCTIONS_BYTES: usize = 256 << 10;

pub fn build(
    load: &mut Load,
    entry: &ServerEntry,
    holders: &Holders,
    pin: Option<&Arc<Pin>>,
) -> Option<Server> {
    entry.check_keys(load);
    selection::check(load, entry);
    if let Some(prefix) = &entry.prefix
        && !is_tool_name(&format!("{prefix}x"))
    {
        let message = "`prefix` is letters, digits, `_` and `-`, and leaves room for a name";
        load.error(prefix.span, message);
    }
    let overrides = overrides(load, entry);
    let kind = if entry.variant() == ServerVariant::OpenApi {
        let build = |scope: &mut Scope| open_api(scope, entry);
        ServerKind::OpenApi(resolve_if_enabled(load, entry, holders, build)?)
    } else {
        let build = |scope: &mut Scope| launch::build(scope, entry, pin.map(Arc::as_ref));
        ServerKind::Mcp(resolve_if_enabled(load, entry, holders, build)?)
    };
    let withheld = load.withheld_tools.iter().map(|(tool, _)| Pattern::new(tool));
    let hide: PatternList = entry.hide.iter().flat_map(selection::names).chain(withheld).collect();
    let uris =
        hide.iter().filter_map(|it| it.as_str().strip_prefix(SubjectKind::Resource.prefix()));
    let hidden_uris = uris.map(|uri| loose_uri_pattern(&normalize_uri(uri))).collect();
    let named = overrides.by_name.iter();
    let renamed = named.filter_map(|(own, it)| Some((it.name.clone()?, own.clone()))).collect();
    Some(Server {
        name: entry.name.to_string(),
        display_name: entry.display_name.as_ref().map(Text::to_string),
        place: load.place(entry.name.span),
        entry: as_written(load, &entry.node),
        prefix: entry.prefix(),
        expose: entry.expose.as_ref().map(|list| selection::names(list).collect()),
        hide,
        exposed_operations: selection::selectors(entry.expose.as_ref()),
        hidden_operations: selection::selectors(entry.hide.as_ref()),
        hidden_uris,
        overrides,
        renamed,
        instructions: entry.instructions.as_ref().map(|text| instructions(load, text)),
        timeout: value_of(&entry.timeout),
        result_size: value_of(&entry.result_size),
        unknown_arguments: value_of(&entry.unknown_arguments).unwrap_or_default(),
        kind,
        pin: pin.cloned(),
    })
}

fn resolve_if_enabled<T: Personalize>(
    load: &mut Load,
    entry: &ServerEntry,
    holders: &Holders,
    build: impl Fn(&mut Scope) -> Option<T>,
) -> Option<Resolved<T>> {
    if value_of(&entry.enabled) == Some(false) {
        // It is still checked for errors, but its missing secrets are not reported.
        build(&mut Scope::new(load))?;
        return Some(Resolved::Disabled(SWITCHED_OFF.into()));
    }
    resolve(load, holders, "server", &entry.name, build)
}

fn instructions(load: &mut Load, text: &Text) -> String {
    if text.len() > MAX_INSTRUCTIONS_BYTES {
        let limit = MAX_INSTRUCTIONS_BYTES >> 10;
        load.error(text.span, format!("`instructions` is longer than {limit} KiB; shorten it"));
    }
    without_references(text.trim_end()).unwrap_or_else(|| {
        let fault = Fault::warning(
            Warning::UnexpandedReference,
            text.span,
            "references are not expanded in `instructions`",
        );
        load.add(fault.help("write the text itself, or `$${` for a literal `${`"));
        text.trim_end().into()
    })
}

fn overrides(load: &mut Load, server: &ServerEntry) -> Overrides {
    let mut overrides = Vec::new();
    let mut new_names = NameSet::default();
    for (tool, entry) in server.overrides.iter().flatten() {
        let key = Pattern::new(tool);
        let mut faults = Vec::new();
        if let Some(name) = &entry.name {
            if key.is_literal() {
                check_tool_name(load, name);
                new_names.declare(load, "tool renamed to", name);
            } else {
                let fault = Fault::error(name.span, "a pattern cannot have a `name`");
                faults.push(fault.help("rename each tool in an override under its own name"));
            }
        }
        let mut built = Override {
            name: entry.name.as_ref().filter(|_| key.is_literal()).map(Text::to_string),
            description: entry.description.as_ref().map(|text| text.trim_end().into()),
            annotations: entry
                .annotations
                .as_ref()
                .map(AnnotationsEntry::values)
                .unwrap_or_default(),
            result_size: value_of(&entry.result_size),
            ..Override::default()
        };
        faults.extend(add_values(load, entry, &mut built));
        for fault in faults {
            // A stored server goes on serving its other tools, and so can be mended in the console.
            if load.is_managed(tool.span) {
                load.withheld_tools.push((tool.to_string(), fault));
            } else {
                load.add(fault);
            }
        }
        overrides.push((key, built));
    }
    overrides.into_iter().collect()
}

/// Sets the override's `fixed_args` and `select`.
fn add_values(load: &mut Load, entry: &OverrideEntry, built: &mut Override) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (name, Any(node)) in entry.fixed_args.iter().flatten() {
        match fixed_args::value(node, &mut load.report) {
            Ok(value) => built.fixed_args.extend([(name.to_string(), value)]),
            Err(fault) => faults.push(fault),
        }
    }
    match entry.select.as_ref().map(path::select).transpose() {
        Ok(select) => built.select = select,
        Err(fault) => faults.push(fault),
    }
    faults
}

fn open_api(scope: &mut Scope, entry: &ServerEntry) -> Option<OpenApi> {
    let base_url = entry.url.as_ref().map(|url| expand_url(scope, url));
    let spec = spec::build(scope, entry);
    let http = http::server_options(scope, entry, base_url.as_ref());
    Some(OpenApi { spec: spec?, base_url, http: http? })
}
