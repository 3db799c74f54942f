//! Warnings for a `deny`, an `ask`, a label or a `hide` that covers more than it seems to, because it
//! holds under the names that clients see.

use std::collections::BTreeMap;

use super::rules::PlacedRule;
use crate::config::context::Load;
use crate::config::desired::{Desired, Server};
use crate::config::diagnostics::{Fault, Span, Warning};
use crate::config::format::{IncludedFile, ServerEntry};
use crate::policy::{Effect, Pattern, PatternIndex, SubjectKind, spells_prefix};

/// A pattern with a wildcard that holds under every name, and each place where it is written.
type Wildcards = BTreeMap<(String, SubjectKind, String), Vec<Span>>;

/// Warns of a pattern that matches by part of the prefix, as `*_log` matches `git__log`.
pub fn check(load: &mut Load, desired: &Desired, files: &[IncludedFile], rules: &[PlacedRule]) {
    let wildcards = wildcards(load, files, rules);
    let wildcards: Vec<_> = wildcards
        .iter()
        .map(|((server, kind, name), spans)| {
            (Pattern::new(server), *kind, Pattern::new(name), spans)
        })
        .collect();
    let texts = wildcards
        .iter()
        .map(|(server, _, name, _)| format!("{}/{}", server.as_str(), name.as_str()));
    let index = PatternIndex::new(&texts.collect::<Vec<_>>());
    for server in desired.servers.iter().filter(|_| !wildcards.is_empty()) {
        let Some(pin) = &server.pin else { continue };
        // By the position of a pattern, the first name that shows the fault.
        let mut examples = BTreeMap::new();
        for (kind, locked) in [(SubjectKind::Tool, &pin.tools), (SubjectKind::Prompt, &pin.prompts)]
        {
            for own in locked.keys() {
                let aliases = server.aliases(kind, own);
                let names = aliases.iter().map(|alias| format!("{}/{}", server.name, alias.name));
                for position in index.candidates(names) {
                    let (servers, wanted_kind, pattern, _) = &wildcards[position];
                    if *wanted_kind == kind
                        && servers.matches(&server.name)
                        && !spells_prefix(pattern, &server.prefix)
                        && !pattern.matches(own)
                        && !pattern.matches(server.listed_name(kind, own))
                        && aliases.iter().any(|alias| alias.is_matched_by(pattern))
                    {
                        examples.entry(position).or_insert(own);
                    }
                }
            }
        }
        for (position, own) in examples {
            let (_, _, pattern, spans) = &wildcards[position];
            for &span in *spans {
                load.add(warning(server, pattern, own, span));
            }
        }
    }
}

/// By the pattern for the servers, the kind, and the pattern for the name.
fn wildcards(load: &Load, files: &[IncludedFile], rules: &[PlacedRule]) -> Wildcards {
    let mut found = Wildcards::new();
    let mut add = |server: &str, kind, name: &str, span| {
        if kind != SubjectKind::Resource && name.contains('*') {
            found.entry((server.into(), kind, name.into())).or_default().push(span);
        }
    };
    for PlacedRule { span, rule } in rules {
        if rule.effect != Effect::Allow
            && !load.is_managed(*span)
            && let Some((kind, name)) = &rule.target.entry
        {
            add(rule.target.server.as_str(), *kind, name.as_str(), *span);
        }
    }
    for ServerEntry { name: server, hide, .. } in files.iter().flat_map(IncludedFile::servers) {
        for text in hide.iter().flatten() {
            let (kind, name) = SubjectKind::split(text);
            add(server, kind, &name, text.span);
        }
    }
    found
}

fn warning(server: &Server, pattern: &Pattern, own: &str, span: Span) -> Fault {
    let Server { name, prefix, .. } = server;
    let own = own.escape_debug();
    let message = format!("this also matches `{name}/{own}`, which starts with `{prefix}` at /mcp");
    let text = pattern.as_str();
    let help = format!("to match only after that, write `{prefix}{text}` for this server");
    Fault::warning(Warning::MatchesPrefix, span, message).help(help)
}
