//! The `SERVER/NAME` of a rule, and which subjects it covers.

use std::fmt;

use super::alias::Alias;
use super::pattern::Pattern;
use super::pattern_index::PatternIndex;
use super::subject::{Subject, SubjectKind};
use super::uri::{is_ambiguous, loose_uri_pattern, may_name, split_query, uri_readings};

/// Which way a doubt is settled: about a name, a URI or a condition.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Matching {
    /// For what grants. It holds only under a subject's own name, and for every reading.
    Strict,
    /// For what restricts. It holds under every name, and for any reading.
    Loose,
}

/// The `SERVER/NAME` of a rule.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RuleTarget {
    pub server: Pattern,
    /// `None` covers tools, prompts and resources alike.
    pub entry: Option<(SubjectKind, Pattern)>,
}

impl RuleTarget {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (server, rest) = match text.split_once('/') {
            Some(halves) => halves,
            None if text == "*" => ("*", "*"),
            None => {
                return Err(format!("write `SERVER/{text}` for a tool, `{text}/*` for a server"));
            }
        };
        let (kind, name) = SubjectKind::split(rest);
        if server.is_empty() || name.is_empty() {
            return Err("it needs a server before the slash and a name after it".into());
        }
        if kind == SubjectKind::Tool && name.contains([':', ',', '?', ' ']) {
            return Err("after the slash comes `TOOL`, `prompt:NAME` or `resource:URI`, \
                        and the only wildcard is `*`"
                .into());
        }
        let entry = (rest != "*").then(|| (kind, Pattern::new(&name)));
        Ok(Self { server: Pattern::new(server), entry })
    }

    /// `read_only` narrows it to the tools that are, or are not, annotated so.
    pub(super) fn covers(&self, subject: Subject, read_only: Option<bool>, how: Matching) -> bool {
        if !self.server.matches(subject.server) {
            return false;
        }
        if let Some(read_only) = read_only
            && (subject.kind != SubjectKind::Tool || subject.read_only != read_only)
        {
            return false;
        }
        match &self.entry {
            None => true,
            Some((kind, _)) if *kind != subject.kind => false,
            Some((SubjectKind::Resource, pattern)) => {
                let covers_alias = |alias: &Alias| covers_uri(pattern, &alias.name, how);
                covers_uri(pattern, subject.name, how)
                    || (how == Matching::Loose && subject.aliases.iter().any(covers_alias))
            }
            Some((_, pattern)) => match how {
                Matching::Strict => pattern.matches(subject.name),
                Matching::Loose => subject.is_named_by(pattern),
            },
        }
    }

    /// A pattern that matches `SERVER/NAME`, under one of its names, for all that it covers.
    fn index_text(&self, how: Matching) -> String {
        let server = self.server.as_str();
        match (&self.entry, how) {
            (None, _) => format!("{server}/*"),
            (Some((SubjectKind::Resource, uri)), Matching::Loose) => {
                format!("{server}/{}", loose_uri_pattern(uri.as_str()).as_str())
            }
            (Some((_, name)), _) => format!("{server}/{}", name.as_str()),
        }
    }
}

/// A server may read a URI in several ways.
fn covers_uri(pattern: &Pattern, uri: &str, how: Matching) -> bool {
    match how {
        Matching::Loose => may_name(uri, pattern.as_str()),
        Matching::Strict if is_ambiguous(uri) => pattern.as_str() == "*",
        Matching::Strict if pattern.as_str().contains(['?', '#']) => pattern.matches(uri),
        Matching::Strict => {
            let (without_query, _) = split_query(uri);
            pattern.matches(uri) && pattern.matches(without_query)
        }
    }
}

impl fmt::Display for RuleTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = self.server.as_str();
        match &self.entry {
            None if server == "*" => f.write_str("*"),
            None => write!(f, "{server}/*"),
            Some((kind, name)) => write!(f, "{server}/{}{}", kind.prefix(), name.as_str()),
        }
    }
}

/// Finds the targets that cover a subject without trying each.
pub struct TargetIndex {
    count: usize,
    patterns: PatternIndex,
}

impl TargetIndex {
    pub fn new<'a>(targets: impl Iterator<Item = (&'a RuleTarget, Matching)>) -> Self {
        let texts: Vec<_> = targets.map(|(target, how)| target.index_text(how)).collect();
        Self { count: texts.len(), patterns: PatternIndex::new(&texts) }
    }

    /// The positions of all that cover `subject`, and perhaps of others. In order.
    pub fn candidates(&self, subject: Subject) -> Vec<usize> {
        let mut readings = None;
        if subject.kind == SubjectKind::Resource {
            if is_ambiguous(subject.name) {
                return (0..self.count).collect();
            }
            readings = Some(uri_readings(subject.name));
        }
        let names = [subject.name]
            .into_iter()
            .chain(subject.aliases.iter().map(|alias| &*alias.name))
            .chain(readings.iter().flatten().map(String::as_str));
        self.patterns.candidates(names.map(|name| format!("{}/{name}", subject.server)))
    }
}
