//! Warnings that need to know what the servers offer: names that match nothing, and things that
//! are known to break clients.

use std::collections::HashMap;

use serde_json::Value;

use super::names::is_tool_name;
use super::offer_index::{Naming, OfferIndex, Query};
use super::rules::PlacedRule;
use super::{selection, wide_names};
use crate::config::context::Load;
use crate::config::desired::{AccessQuestion, Desired, Expectation, Offer, Server, User};
use crate::config::diagnostics::{Fault, Span, Warning, did_you_mean};
use crate::config::format::{IncludedFile, ServerEntry};
use crate::config::lock::LOCK_FILE;
use crate::config::yaml::Text;
use crate::policy::{Matching, Pattern, Resolver, Rights, RuleTarget, SubjectKind, selector};

/// VS Code refuses a request with more.
const MAX_TOOLS: usize = 128;
const RELOCK_HELP: &str = "if the server has changed, run `remora lock`";

/// Where a pattern is written that ought to match something.
#[derive(Clone, Copy)]
enum WrittenIn {
    Rule,
    Test,
    /// In `expose`, `hide` or `overrides`.
    Server,
}

struct Written {
    query: Query,
    place: WrittenIn,
    span: Span,
}

pub fn check(load: &mut Load, desired: &Desired, files: &[IncludedFile], rules: &[PlacedRule]) {
    let mut patterns = Vec::new();
    for PlacedRule { span, rule } in rules.iter().filter(|placed| !load.is_managed(placed.span)) {
        let naming = match rule.effect.matching() {
            Matching::Strict => Naming::OwnName,
            Matching::Loose => Naming::EveryName,
        };
        let query = (rule.target.clone(), naming);
        patterns.push(Written { query, place: WrittenIn::Rule, span: *span });
    }
    for test in files.iter().flat_map(IncludedFile::tests) {
        if let Ok((server, kind, name)) = AccessQuestion::parse_call(&test.call) {
            let query = (target(server, kind, &name), Naming::EveryName);
            patterns.push(Written { query, place: WrittenIn::Test, span: test.call.span });
            if test.expect.0 != Expectation::Deny
                && desired.server(server).is_some_and(|server| server.disabled_reason().is_some())
            {
                let fault = Fault::warning(
                    Warning::DisabledServer,
                    test.call.span,
                    "this test's server is disabled",
                );
                load.add(fault.help("nobody may use it: enable the server, or remove the test"));
            }
        }
    }
    for entry in files.iter().flat_map(IncludedFile::servers) {
        let Some(server) = desired.server(&entry.name) else { continue };
        let Some(pin) = &server.pin else { continue };
        patterns.extend(patterns_of(entry));
        selection::lint(load, entry, server);
        for (tool, definition) in
            pin.tools.iter().filter(|(tool, _)| is_surely_offered(server, tool))
        {
            check_tool(load, server, tool, definition, entry.name.span);
        }
    }
    let offers = desired.offers();
    check_patterns(load, desired, &offers, &patterns);
    wide_names::check(load, desired, files, rules);
    if desired.lock.is_some() {
        check_tool_count(load, desired, files, &offers);
    }
}

/// Not if it depends on a tag, path or method that the lockfile does not have.
fn is_surely_offered(server: &Server, tool: &str) -> bool {
    let operation = server.locked_operation(tool);
    (operation.is_some() || !server.selects_operations()) && server.exposes(tool, operation)
}

fn target(server: &str, kind: SubjectKind, name: &str) -> RuleTarget {
    RuleTarget { server: Pattern::new(server), entry: Some((kind, Pattern::new(name))) }
}

/// The tools and prompts in `expose`, `hide` and `overrides`.
fn patterns_of(entry: &ServerEntry) -> Vec<Written> {
    let overridden = entry.overrides.iter().flatten().map(|(name, _)| name);
    let is_name = |text: &&Text| selector(text).is_none();
    let by_own_name = entry.expose.iter().flatten().filter(is_name).chain(overridden);
    let hidden = entry.hide.iter().flatten().filter(is_name).map(|text| (text, Naming::EveryName));
    let mut patterns = Vec::new();
    for (text, naming) in by_own_name.map(|text| (text, Naming::OwnName)).chain(hidden) {
        let (kind, name) = SubjectKind::split(text);
        // Resources come and go.
        if kind != SubjectKind::Resource {
            let query = (target(&entry.name, kind, &name), naming);
            patterns.push(Written { query, place: WrittenIn::Server, span: text.span });
        }
    }
    patterns
}

/// Warns of each pattern that is known to match nothing.
fn check_patterns(load: &mut Load, desired: &Desired, offers: &[Offer], patterns: &[Written]) {
    let index = OfferIndex::new(desired, offers, patterns.iter().map(|written| &written.query));
    let mut may_match = HashMap::new();
    for Written { query, place, span } in patterns {
        let (target, _) = query;
        let kind = target.entry.as_ref().map(|(kind, _)| *kind);
        let servers = index.servers_of(target);
        let is_everything = target.server.as_str() == "*" && kind.is_none();
        let ask_servers = || servers.iter().any(|server| may_match_unlisted(target, server));
        if is_everything
            || index.has_match(query)
            || *may_match.entry((&target.server, kind)).or_insert_with(ask_servers)
        {
            continue;
        }

        let message = match (place, kind) {
            (WrittenIn::Rule, _) => "this rule matches nothing".into(),
            (WrittenIn::Test, _) => "this test matches nothing".into(),
            (WrittenIn::Server, Some(SubjectKind::Prompt)) => {
                format!("this matches no prompt in {LOCK_FILE}")
            }
            (WrittenIn::Server, _) => format!("this matches no tool in {LOCK_FILE}"),
        };
        let mut fault = Fault::warning(Warning::MatchesNothing, *span, message);
        if let Some((kind, name)) = &target.entry {
            let names = index.offers_of(target, *kind).map(|offer| &*offer.name);
            fault = fault.maybe_help(load.suggestion(*span, || {
                own_name_help(name, index.offers_of(target, *kind))
                    .or_else(|| did_you_mean(name.as_str(), names))
            }));
        }
        if !servers.is_empty() {
            fault = fault.help(RELOCK_HELP);
        }
        load.add(fault);
    }
}

/// Whether `target` could match something of `server` that the lockfile does not list.
fn may_match_unlisted(target: &RuleTarget, server: &Server) -> bool {
    match (&server.pin, &target.entry) {
        (None, _) | (_, None) => true,
        (Some(_), Some((kind, _))) => {
            *kind == SubjectKind::Resource && server.may_have_unlocked_resources()
        }
    }
}

/// For a pattern that must use own names, and uses one that clients see.
fn own_name_help<'a>(
    pattern: &Pattern,
    mut offers: impl Iterator<Item = &'a Offer<'a>>,
) -> Option<String> {
    let meant = offers.find(|offer| Naming::EveryName.matches(pattern, offer))?;
    Some(format!("use the server's own name, `{}`", meant.name.escape_debug()))
}

/// Warns of a name or a schema that some clients cannot use.
fn check_tool(load: &mut Load, server: &Server, tool: &str, definition: &Value, span: Span) {
    let mut warn = |name, problem: &str, help: &str| {
        let message = format!("the tool `{}` {problem}", tool.escape_debug());
        load.add(Fault::warning(name, span, message).help(help));
    };
    let name = server.listed_name(SubjectKind::Tool, tool);
    if !is_tool_name(name) {
        warn(
            Warning::ToolName,
            "has a name that many clients refuse",
            "rename it under `overrides`, with up to 64 letters, digits, `_` and `-`",
        );
    } else if !is_tool_name(&format!("{}{name}", server.prefix)) {
        warn(
            Warning::ToolName,
            "has its name shortened at /mcp, to 64 characters",
            "rename it under `overrides`, or shorten `prefix`",
        );
    }
    let schema = &definition["inputSchema"];
    if ["anyOf", "oneOf", "allOf"].iter().any(|keyword| schema.get(keyword).is_some()) {
        warn(
            Warning::ToolSchema,
            "has anyOf, oneOf or allOf at the root of its schema, which breaks some clients",
            "leave it out with `hide`",
        );
    }
}

/// Warns once, of the hand-written user who sees the most tools, if that is too many.
fn check_tool_count(load: &mut Load, desired: &Desired, files: &[IncludedFile], offers: &[Offer]) {
    let tools: Vec<_> = offers
        .iter()
        .filter(|offer| offer.kind == SubjectKind::Tool && !offer.hidden)
        .filter(|offer| {
            desired.server(offer.server).is_none_or(|server| is_surely_offered(server, &offer.name))
        })
        .map(Offer::subject)
        .collect();
    if tools.len() <= MAX_TOOLS {
        return;
    }
    let mut warn = |span: Span, problem: String| {
        let fault = Fault::warning(
            Warning::TooManyTools,
            span,
            format!("{problem}, and VS Code takes at most {MAX_TOOLS}"),
        );
        load.add(fault.help(
            "narrow them with `expose` or rules, or connect such clients to /mcp/SERVER or /mcp/_search",
        ));
    };
    if desired.users.is_empty() {
        if let Some(top) = files.first() {
            warn(top.node.span, format!("/mcp lists {} tools", tools.len()));
        }
        return;
    }
    let resolver = Resolver::new(&tools, desired.all_rights(), &desired.labels);
    let hand_written = desired
        .users
        .iter()
        .filter(|user| !user.entry.managed && !user.entry.ignores(Warning::TooManyTools));
    let counts = hand_written.map(|user| (most_tools_listed(&resolver, user), &user.name));
    let mut entries = files.iter().flat_map(IncludedFile::users);
    if let Some((count, user)) = counts.max()
        && count > MAX_TOOLS
        && let Some(entry) = entries.find(|entry| entry.name.as_str() == user)
    {
        warn(entry.name.span, format!("`{user}` sees {count} tools at /mcp"));
    }
}

/// The most that one of the user's MCP keys lists. Without such a key, what the user's rights list.
fn most_tools_listed(resolver: &Resolver, user: &User) -> usize {
    let count = |rights: &Rights| resolver.resolve(rights).listed().count_ones(..);
    let keys = user.keys.iter().filter(|key| key.scopes.mcp);
    keys.map(|key| count(&key.rights)).max().unwrap_or_else(|| count(&user.rights))
}
