//! Lists of rules, indexed, and shared by all who have them.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use super::pattern_index::{PatternIndex, PatternList};
use super::rule::{Effect, Rule, Subject, SubjectKind};
use super::uri::{is_ambiguous, loose_uri_pattern, uri_readings};

/// The `allow` or the `deny` of one role, user or key.
pub struct RuleList {
    rules: Vec<Arc<Rule>>,
    /// Of each rule's `SERVER/NAME`.
    targets: OnceLock<PatternIndex>,
    servers: OnceLock<PatternList>,
}

impl RuleList {
    pub fn new(rules: Vec<Arc<Rule>>) -> Self {
        Self { rules, targets: OnceLock::new(), servers: OnceLock::new() }
    }

    pub fn rules(&self) -> &[Arc<Rule>] {
        &self.rules
    }

    /// The positions of the rules that cover `subject`, in order.
    pub(super) fn positions_covering(&self, subject: Subject) -> Vec<usize> {
        let mut positions = self.candidates(subject);
        positions.retain(|&position| self.rules[position].covers(subject));
        positions
    }

    fn candidates(&self, subject: Subject) -> Vec<usize> {
        let mut readings = None;
        if subject.kind == SubjectKind::Resource {
            if is_ambiguous(subject.name) {
                return (0..self.rules.len()).collect();
            }
            readings = Some(uri_readings(subject.name));
        }
        let names = [subject.name]
            .into_iter()
            .chain(subject.aliases.iter().map(|alias| &*alias.name))
            .chain(readings.iter().flatten().map(String::as_str));
        let index = self.targets.get_or_init(|| {
            PatternIndex::new(&self.rules.iter().map(|rule| target_text(rule)).collect::<Vec<_>>())
        });
        index.candidates(names.map(|name| format!("{}/{name}", subject.server)))
    }

    /// The servers on which it allows anything, or denies everything.
    pub fn servers(&self) -> &PatternList {
        self.servers.get_or_init(|| {
            let rules = self.rules.iter().filter(|rule| {
                rule.effect == Effect::Allow
                    || (rule.target.entry.is_none()
                        && rule.read_only.is_none()
                        && rule.when.is_none())
            });
            let distinct: HashSet<_> = rules.map(|rule| &rule.target.server).collect();
            distinct.into_iter().cloned().collect()
        })
    }
}

/// A pattern that matches `SERVER/NAME`, under one of its names, for all that `rule` covers.
fn target_text(rule: &Rule) -> String {
    let server = rule.target.server.as_str();
    match (&rule.target.entry, rule.effect) {
        (None, _) => format!("{server}/*"),
        (Some((SubjectKind::Resource, uri)), Effect::Deny) => {
            format!("{server}/{}", loose_uri_pattern(uri.as_str()).as_str())
        }
        (Some((_, name)), _) => format!("{server}/{}", name.as_str()),
    }
}

/// Several lists that count as one, such as a user's own `allow` and those of their roles.
#[derive(Clone, Default)]
pub struct Rules {
    /// None is empty.
    parts: Vec<Arc<RuleList>>,
}

impl Rules {
    pub(super) fn new(rules: Vec<Arc<Rule>>) -> Self {
        if rules.is_empty() {
            return Self::default();
        }
        Self { parts: vec![Arc::new(RuleList::new(rules))] }
    }

    pub(super) fn append(&mut self, more: &Self) {
        self.parts.extend_from_slice(&more.parts);
    }

    pub fn parts(&self) -> &[Arc<RuleList>] {
        &self.parts
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// The rules that are about this subject, whether or not their conditions hold. In order.
    pub fn covering(&self, subject: Subject) -> impl Iterator<Item = &Arc<Rule>> {
        self.parts.iter().flat_map(move |list| {
            list.positions_covering(subject).into_iter().map(|position| &list.rules[position])
        })
    }

    /// Whether they allow anything on the server, or deny everything on it.
    pub(super) fn decide_on(&self, server: &str) -> bool {
        self.parts.iter().any(|list| list.servers().matches(server))
    }
}

/// Each list once, however many of `lists` it is.
pub fn distinct_lists<'a>(
    lists: impl IntoIterator<Item = &'a Arc<RuleList>>,
) -> impl Iterator<Item = &'a Arc<RuleList>> {
    let mut seen = HashSet::new();
    lists.into_iter().filter(move |list| seen.insert(Arc::as_ptr(list)))
}
