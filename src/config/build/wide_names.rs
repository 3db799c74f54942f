//! Warnings for a `deny` or a `hide` that covers more than it seems to, because it holds under the
//! names that clients see.

use crate::config::context::Load;
use crate::config::desired::{Desired, Server};
use crate::config::diagnostics::{Fault, Span};
use crate::config::format::ServerEntry;
use crate::policy::{Effect, Pattern, Rule, SubjectKind, spells_prefix};

pub fn check_deny(load: &mut Load, desired: &Desired, rule: &Rule, span: Span) {
    if rule.effect == Effect::Deny
        && let Some((kind, pattern)) = &rule.target.entry
        && !pattern.is_literal()
    {
        for server in
            desired.servers.iter().filter(|server| rule.target.server.matches(&server.name))
        {
            check_prefix(load, server, *kind, pattern, span);
        }
    }
}

pub fn check_hide(load: &mut Load, server: &Server, entry: &ServerEntry) {
    for text in entry.hide.iter().flatten() {
        let (kind, name) = SubjectKind::split(text);
        check_prefix(load, server, kind, &Pattern::new(&name), text.span);
    }
}

/// Warns of a pattern that matches by part of the prefix, as `*_log` matches `git__log`.
fn check_prefix(
    load: &mut Load,
    server: &Server,
    kind: SubjectKind,
    pattern: &Pattern,
    span: Span,
) {
    let Server { name, prefix, .. } = server;
    if kind == SubjectKind::Resource || pattern.is_literal() || spells_prefix(pattern, prefix) {
        return;
    }
    if let Some(own) = matched_only_with_prefix(server, kind, pattern) {
        let own = own.escape_debug();
        let message =
            format!("this also matches `{name}/{own}`, which starts with `{prefix}` at /mcp");
        let text = pattern.as_str();
        let help = format!("to match only after that, write `{prefix}{text}` for this server");
        load.add(Fault::warning(span, message).help(help));
    }
}

/// A locked tool or prompt that the pattern matches with the prefix, and not without.
fn matched_only_with_prefix<'a>(
    server: &'a Server,
    kind: SubjectKind,
    pattern: &Pattern,
) -> Option<&'a String> {
    let pin = server.pin.as_ref()?;
    let locked = if kind == SubjectKind::Tool { &pin.tools } else { &pin.prompts };
    locked.keys().find(|own| {
        !pattern.matches(own)
            && !pattern.matches(server.listed_name(kind, own))
            && server.aliases(kind, own).iter().any(|alias| alias.is_matched_by(pattern))
    })
}
