//! Warnings that need to know what the servers offer: names that match nothing, and things that
//! are known to break clients.

use std::collections::BTreeMap;

use serde_json::Value;

use super::names::is_tool_name;
use super::rules::PlacedRule;
use super::wide_names;
use crate::config::context::Load;
use crate::config::desired::{AccessQuestion, Desired, Offer, Server, User};
use crate::config::diagnostics::{Fault, Span};
use crate::config::format::{Expectation, IncludedFile, ServerEntry};
use crate::config::lock::LOCK_FILE;
use crate::policy::{Effect, Pattern, Resolver, Rights, RuleTarget, SubjectKind};

/// VS Code refuses a request with more.
const MAX_TOOLS: usize = 128;
const RELOCK_HELP: &str = "if the server has changed, run `remora lock`";

pub fn check(load: &mut Load, desired: &Desired, files: &[IncludedFile], rules: &[PlacedRule]) {
    let offers = desired.offers();
    let index = OfferIndex::new(desired, &offers);
    for PlacedRule { span, rule } in rules {
        if !load.is_managed(*span) {
            let naming = match rule.effect {
                Effect::Allow => Naming::OwnName,
                Effect::Deny => Naming::EveryName,
            };
            index.check_target(load, &rule.target, naming, "rule", *span);
            wide_names::check_deny(load, desired, rule, *span);
        }
    }
    for test in files.iter().flat_map(IncludedFile::tests) {
        if let Ok((server, kind, name)) = AccessQuestion::parse_call(&test.call) {
            let target = RuleTarget {
                server: Pattern::new(server),
                entry: Some((kind, Pattern::new(&name))),
            };
            index.check_target(load, &target, Naming::EveryName, "test", test.call.span);
            if test.expect.0 == Expectation::Allow
                && desired.server(server).is_some_and(|server| server.disabled_reason().is_some())
            {
                let fault = Fault::warning(test.call.span, "this test's server is disabled");
                load.add(fault.help("nobody may use it: enable the server, or remove the test"));
            }
        }
    }
    for entry in files.iter().flat_map(IncludedFile::servers) {
        let Some(server) = desired.server(&entry.name) else { continue };
        wide_names::check_hide(load, server, entry);
        let Some(pin) = &server.pin else { continue };
        check_patterns(
            load,
            entry,
            index.by_server.get(&*server.name).copied().unwrap_or_default(),
        );
        for (tool, definition) in pin.tools.iter().filter(|(tool, _)| server.exposes(tool)) {
            check_tool(load, server, tool, definition, entry.name.span);
        }
    }
    if desired.lock.is_some() {
        check_tool_count(load, desired, files, &offers);
    }
}

/// Which of an offer's names a pattern is matched against.
#[derive(Clone, Copy)]
enum Naming {
    OwnName,
    EveryName,
}

impl Naming {
    fn matches(self, pattern: &Pattern, offer: &Offer) -> bool {
        match self {
            Self::OwnName => pattern.matches(&offer.name),
            Self::EveryName => offer.subject().is_named_by(pattern),
        }
    }
}

struct OfferIndex<'a> {
    desired: &'a Desired,
    by_server: BTreeMap<&'a str, &'a [Offer<'a>]>,
}

impl<'a> OfferIndex<'a> {
    /// `offers` must be sorted by server.
    fn new(desired: &'a Desired, offers: &'a [Offer<'a>]) -> Self {
        let groups = offers.chunk_by(|a, b| a.server == b.server);
        Self { desired, by_server: groups.map(|group| (group[0].server, group)).collect() }
    }

    /// Warns if the target of a rule or a test is known to match nothing.
    fn check_target(
        &self,
        load: &mut Load,
        target: &RuleTarget,
        naming: Naming,
        what: &str,
        span: Span,
    ) {
        let is_everything = target.server.as_str() == "*" && target.entry.is_none();
        let is_match = |offer: &Offer| match &target.entry {
            Some((kind, name)) => *kind == offer.kind && naming.matches(name, offer),
            None => true,
        };
        if is_everything
            || self.servers_of(target).any(|server| may_match_unlisted(target, server))
            || self.offers_of(target).any(is_match)
        {
            return;
        }

        let mut fault = Fault::warning(span, format!("this {what} matches nothing"));
        if let Some((kind, name)) = &target.entry {
            let same_kind = || self.offers_of(target).filter(|offer| offer.kind == *kind);
            fault = fault.maybe_help(own_name_help(name, same_kind()));
            fault = fault.suggest(name.as_str(), same_kind().map(|offer| &*offer.name));
        }
        if self.servers_of(target).next().is_some() {
            fault = fault.help(RELOCK_HELP);
        }
        load.add(fault);
    }

    fn servers_of(&self, target: &RuleTarget) -> impl Iterator<Item = &'a Server> {
        let servers = self.desired.servers.iter().map(|server| &**server);
        servers.filter(|server| target.server.matches(&server.name))
    }

    /// Everything that the target's servers and groups of tools offer.
    fn offers_of(&self, target: &RuleTarget) -> impl Iterator<Item = &'a Offer<'a>> {
        let matching = self.by_server.iter().filter(|(server, _)| target.server.matches(server));
        matching.flat_map(|(_, offers)| *offers)
    }
}

/// Whether `target` could match something of `server` that the lockfile does not list.
fn may_match_unlisted(target: &RuleTarget, server: &Server) -> bool {
    match (&server.pin, &target.entry) {
        (None, _) | (_, None) => true,
        (Some(pin), Some((kind, _))) => {
            *kind == SubjectKind::Resource && !pin.resource_templates.is_empty()
        }
    }
}

/// Warns of a name in `expose`, `hide` or `overrides` that matches no locked tool or prompt.
fn check_patterns(load: &mut Load, entry: &ServerEntry, offers: &[Offer]) {
    let overridden = entry.overrides.iter().flatten().map(|(name, _)| name);
    let by_own_name = entry.expose.iter().flatten().chain(overridden);
    let hidden = entry.hide.iter().flatten().map(|text| (text, Naming::EveryName));
    for (text, naming) in by_own_name.map(|text| (text, Naming::OwnName)).chain(hidden) {
        let (kind, name) = SubjectKind::split(text);
        let noun = match kind {
            SubjectKind::Tool => "tool",
            SubjectKind::Prompt => "prompt",
            // Resources come and go.
            SubjectKind::Resource => continue,
        };
        let pattern = Pattern::new(&name);
        let same_kind = || offers.iter().filter(|offer| offer.kind == kind);
        if !same_kind().any(|offer| naming.matches(&pattern, offer)) {
            let fault = Fault::warning(text.span, format!("this matches no {noun} in {LOCK_FILE}"))
                .maybe_help(own_name_help(&pattern, same_kind()))
                .suggest(&name, same_kind().map(|offer| &*offer.name));
            load.add(fault.help(RELOCK_HELP));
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
    let mut warn = |problem: &str, help: &str| {
        let message = format!("the tool `{}` {problem}", tool.escape_debug());
        load.add(Fault::warning(span, message).help(help));
    };
    let name = server.listed_name(SubjectKind::Tool, tool);
    if !is_tool_name(name) {
        warn(
            "has a name that many clients refuse",
            "rename it under `overrides`, with up to 64 letters, digits, `_` and `-`",
        );
    } else if !is_tool_name(&format!("{}{name}", server.prefix)) {
        warn(
            "has its name shortened at /mcp, to 64 characters",
            "rename it under `overrides`, or shorten `prefix`",
        );
    }
    let schema = &definition["inputSchema"];
    if ["anyOf", "oneOf", "allOf"].iter().any(|keyword| schema.get(keyword).is_some()) {
        warn(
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
        .map(Offer::subject)
        .collect();
    if tools.len() <= MAX_TOOLS {
        return;
    }
    let mut warn = |span: Span, problem: String| {
        let fault =
            Fault::warning(span, format!("{problem}, and VS Code takes at most {MAX_TOOLS}"));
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
    let mut resolver = Resolver::new(&tools);
    let hand_written = desired.users.iter().filter(|user| !user.entry.managed);
    let counts = hand_written.map(|user| (most_tools_listed(&mut resolver, user), &user.name));
    let mut entries = files.iter().flat_map(IncludedFile::users);
    if let Some((count, user)) = counts.max()
        && count > MAX_TOOLS
        && let Some(entry) = entries.find(|entry| entry.name.as_str() == user)
    {
        warn(entry.name.span, format!("`{user}` sees {count} tools at /mcp"));
    }
}

/// The most that one of the user's MCP keys lists. Without such a key, what the user's rights list.
fn most_tools_listed(resolver: &mut Resolver, user: &User) -> usize {
    let mut count = |rights: &Rights| resolver.resolve(rights).listed().count_ones(..);
    let keys = user.keys.iter().filter(|key| key.scopes.mcp);
    keys.map(|key| count(&key.rights)).max().unwrap_or_else(|| count(&user.rights))
}
