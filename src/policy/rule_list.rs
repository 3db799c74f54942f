//! Lists of rules, indexed, and shared by all who have them.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use super::pattern_index::PatternList;
use super::rule::{Effect, Rule};
use super::subject::Subject;
use super::target::TargetIndex;

/// The allows, the denies or the guards of one role, user or key, or the rules of one label.
pub struct RuleList {
    rules: Vec<Arc<Rule>>,
    /// Of each rule's `SERVER/NAME`.
    targets: OnceLock<TargetIndex>,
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
        let index = self.targets.get_or_init(|| {
            TargetIndex::new(self.rules.iter().map(|rule| (&rule.target, rule.effect.matching())))
        });
        let mut positions = index.candidates(subject);
        positions.retain(|&position| self.rules[position].covers(subject));
        positions
    }

    /// The servers on which it allows anything, or denies everything.
    pub fn servers(&self) -> &PatternList {
        self.servers.get_or_init(|| {
            let mut distinct = HashSet::new();
            for rule in &self.rules {
                let always_holds = rule.read_only.is_none() && !rule.is_conditional();
                for (target, read_only) in rule.targets() {
                    let is_whole = always_holds && target.entry.is_none() && read_only.is_none();
                    if rule.effect == Effect::Allow || is_whole {
                        distinct.insert(&target.server);
                    }
                }
            }
            distinct.into_iter().cloned().collect()
        })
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
