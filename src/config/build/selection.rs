//! The items of `expose` and `hide`: names, and selectors such as `tag:issue`.

use crate::config::context::Load;
use crate::config::desired::{Server, ServerKind, Spec};
use crate::config::diagnostics::{Fault, Warning, did_you_mean};
use crate::config::format::{List, ServerEntry, ServerVariant};
use crate::config::lock::LOCK_FILE;
use crate::config::yaml::Text;
use crate::policy::{Pattern, PatternList, SubjectKind, selector, unmatched_selectors};

pub fn names(list: &List<Text>) -> impl Iterator<Item = Pattern> {
    list.iter().filter(|text| selector(text).is_none()).map(|text| Pattern::new(text))
}

pub fn selectors(list: Option<&List<Text>>) -> PatternList {
    list.into_iter().flatten().filter_map(|text| selector(text)).collect()
}

/// Reports the selectors that could never match.
pub fn check(load: &mut Load, entry: &ServerEntry) {
    for (text, pattern) in written_selectors(entry) {
        let Some((field, value)) = pattern.as_str().split_once(':') else { continue };
        if entry.variant() != ServerVariant::OpenApi {
            let message = format!("`{field}:` only applies to `type: openapi`");
            load.add(Fault::error(text.span, message).help(
                "choose an MCP server's tools by name, as in `issue_*`; for a name that starts \
                 like this, write `*` in place of the colon",
            ));
        } else if value.is_empty() {
            load.error(text.span, format!("`{field}:` needs a {field} after the colon"));
        }
    }
    if entry.variant() == ServerVariant::OpenApi {
        check_names(load, entry);
    }
}

/// No operation's name has a colon, so a name with one was meant as a selector.
fn check_names(load: &mut Load, entry: &ServerEntry) {
    for text in entry.expose.iter().chain(&entry.hide).flatten() {
        if let Some((field, _)) = text.split_once(':')
            && selector(text).is_none()
            && SubjectKind::split(text).0 == SubjectKind::Tool
        {
            let message = "this matches no operation: it is neither a name nor a selector";
            let suggestion = did_you_mean(&format!("{field}:"), ["tag:", "path:", "method:"]);
            let fault =
                Fault::warning(Warning::MatchesNothing, text.span, message).maybe_help(suggestion);
            load.add(fault.help("a selector is `tag:NAME`, `path:PATH` or `method:METHOD`"));
        }
    }
    for (key, _) in entry.overrides.iter().flatten().filter(|(key, _)| key.contains(':')) {
        let message = "this matches no operation: `overrides` takes no selectors";
        load.add(
            Fault::warning(Warning::MatchesNothing, key.span, message)
                .help("write a name, or a pattern such as `issue*`"),
        );
    }
}

/// Warns of each selector that matches nothing in the lockfile.
pub fn lint(load: &mut Load, entry: &ServerEntry, server: &Server) {
    let Some(pin) = &server.pin else { return };
    let (texts, patterns): (Vec<_>, Vec<_>) = written_selectors(entry).unzip();
    if pin.operations.is_empty() {
        if let Some(first) = texts.first()
            && !pin.tools.is_empty()
            && has_document_at_url(server)
        {
            let message = format!("{LOCK_FILE} has no tags, paths and methods for this server");
            let help =
                "run `remora lock`; until then `plan` and `test` cannot tell what it selects";
            load.add(Fault::warning(Warning::StaleLock, first.span, message).help(help));
        }
        return;
    }
    let patterns = PatternList::from_iter(patterns);
    for position in unmatched_selectors(&patterns, pin.operations.values()) {
        let span = texts[position].span;
        let fault = Fault::warning(
            Warning::MatchesNothing,
            span,
            format!("this matches no operation in {LOCK_FILE}"),
        );
        let suggestion = load.suggestion(span, || {
            let tag = patterns[position].as_str().strip_prefix("tag:")?;
            let tags = pin.operations.values().flat_map(|operation| &operation.tags);
            did_you_mean(tag, tags.map(String::as_str))
        });
        load.add(fault.maybe_help(suggestion).help("if the API has changed, run `remora lock`"));
    }
}

fn written_selectors(entry: &ServerEntry) -> impl Iterator<Item = (&Text, Pattern)> {
    let items = entry.expose.iter().chain(&entry.hide).flatten();
    items.filter_map(|text| Some((text, selector(text)?)))
}

/// Offline commands read a document that is a file, and so do not depend on the lockfile.
fn has_document_at_url(server: &Server) -> bool {
    let ServerKind::OpenApi(resolved) = &server.kind else { return false };
    resolved.any_copy().is_some_and(|settings| matches!(settings.spec, Spec::Url(_)))
}
