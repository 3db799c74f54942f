//! Warnings for a `deny` or a `hide` that covers more than it seems to, because it holds under the
//! names that clients see.

use crate::config::context::Load;
use crate::config::desired::{Desired, Server};
use crate::config::diagnostics::{Fault, Span};
use crate::config::format::ServerEntry;
use crate::policy::{Effect, Pattern, Rule, SubjectKind};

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
        if kind == SubjectKind::Tool {
            check_taken_name(load, server, &name, text.span);
        }
    }
}

/// Warns of a pattern that matches by part of the prefix, as `git_*` matches `git__log`.
fn check_prefix(
    load: &mut Load,
    server: &Server,
    kind: SubjectKind,
    pattern: &Pattern,
    span: Span,
) {
    let Server { name, prefix, .. } = server;
    let text = pattern.as_str();
    let is_meant_to =
        text.contains(prefix) || text.contains("__") || text.trim_matches('*').is_empty();
    if kind == SubjectKind::Resource || pattern.is_literal() || is_meant_to {
        return;
    }
    let message = if text.ends_with('*') && pattern.matches(prefix) {
        format!("this matches every name of `{name}`, since each starts with `{prefix}` at /mcp")
    } else if let Some(own) = matched_by_prefix_alone(server, kind, pattern) {
        format!(
            "this also matches `{name}/{}`, which starts with `{prefix}` at /mcp",
            own.escape_debug()
        )
    } else {
        return;
    };
    let help = format!("to match only after that, write `{prefix}{text}` for this server");
    load.add(Fault::warning(span, message).help(help));
}

/// A locked tool or prompt that the pattern matches with the prefix, and not without.
fn matched_by_prefix_alone<'a>(
    server: &'a Server,
    kind: SubjectKind,
    pattern: &Pattern,
) -> Option<&'a String> {
    let pin = server.pin.as_ref()?;
    let locked = if kind == SubjectKind::Tool { &pin.tools } else { &pin.prompts };
    locked.keys().find(|own| {
        let listed = server.listed_name(kind, own);
        !pattern.matches(own)
            && !pattern.matches(listed)
            && pattern.matches(&format!("{}{listed}", server.prefix))
    })
}

/// Hiding a tool to make way for a renamed one hides both.
fn check_taken_name(load: &mut Load, server: &Server, name: &str, span: Span) {
    let has_such_tool = server.pin.as_ref().is_some_and(|pin| pin.tools.contains_key(name));
    let mut overrides = server.overrides.iter();
    if has_such_tool
        && let Some((own, _)) =
            overrides.find(|(own, changes)| *own != name && changes.name.as_deref() == Some(name))
    {
        let message = format!("this also hides `{own}`, which `overrides` renames to `{name}`");
        let help = "remove it: a renamed tool takes the place of the one that had its name";
        load.add(Fault::warning(span, message).help(help));
    }
}
