//! What one caller may do, as lists of rules.

use std::sync::Arc;

use super::facts::Facts;
use super::label::LabelSet;
use super::rule::{Effect, Rule};
use super::rule_list::{RuleList, Rules};
use super::subject::Subject;

/// What someone who sends no key is called, where a user's name is needed.
pub const ANONYMOUS: &str = "anonymous";

#[derive(Clone)]
pub struct Rights {
    /// `None` allows everything.
    allow: Option<Rules>,
    /// Further allow lists, such as a key's own, which must agree as well.
    narrowings: Vec<Rules>,
    pub(super) deny: Rules,
    /// The asks, and the denies with `after`. They are asked about what the other lists let through.
    pub(super) guards: Rules,
}

/// What the rules say of one call.
pub struct Ruling {
    pub allowed: bool,
    /// `None` when no rule allows it, or when no rule was needed.
    pub rule: Option<Arc<Rule>>,
}

/// What the asks, and the denies with `after`, say of one call.
pub enum Guard {
    Pass,
    Deny(Arc<Rule>),
    /// Every `ask` that holds.
    Ask(Vec<Arc<Rule>>),
}

impl Rights {
    /// With no `allow` list, everything that is not denied. `limits` are the denies and the asks.
    pub fn new(allow: Option<Vec<Arc<Rule>>>, limits: Vec<Arc<Rule>>) -> Self {
        debug_assert!(allow.iter().flatten().all(|rule| rule.effect == Effect::Allow));
        debug_assert!(limits.iter().all(|rule| matches!(rule.effect, Effect::Deny | Effect::Ask)));
        let (guards, deny) = limits.into_iter().partition(|rule| rule.is_guard());
        Self {
            allow: allow.map(Rules::new),
            narrowings: Vec::new(),
            deny: Rules::new(deny),
            guards: Rules::new(guards),
        }
    }

    pub fn everything() -> Self {
        Self::new(None, Vec::new())
    }

    /// What any of the parts allows, less what any of them denies.
    pub fn union<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::new(Some(Vec::new()), Vec::new());
        for part in parts {
            match (&mut all.allow, &part.allow) {
                (Some(rules), Some(more)) => rules.append(more),
                _ => all.allow = None,
            }
            all.narrowings.extend_from_slice(&part.narrowings);
            all.deny.append(&part.deny);
            all.guards.append(&part.guards);
        }
        all
    }

    /// What both `self` and `by` allow.
    pub fn narrowed(&self, by: &Self) -> Self {
        let mut both = self.clone();
        both.narrowings.extend(by.allow_lists().cloned());
        both.deny.append(&by.deny);
        both.guards.append(&by.guards);
        both
    }

    /// The lists of allow rules. A subject needs a rule from every one.
    pub fn allow_lists(&self) -> impl Iterator<Item = &Rules> {
        self.allow.iter().chain(&self.narrowings)
    }

    pub fn deny_list(&self) -> &Rules {
        &self.deny
    }

    pub fn guard_list(&self) -> &Rules {
        &self.guards
    }

    /// The lists that it is made of, as the files have them.
    pub fn lists(&self) -> impl Iterator<Item = &Arc<RuleList>> {
        self.allow_lists().chain([&self.deny, &self.guards]).flat_map(Rules::parts)
    }

    /// Asks each rule that covers the subject. [`super::Permissions`] give the same answer at once,
    /// but cannot say which rule decided.
    pub fn decide(&self, subject: Subject, facts: &Facts) -> Ruling {
        let applies = |rule: &&Arc<Rule>| rule.holds(facts);
        if let Some(rule) = self.deny_of(subject, facts) {
            return Ruling { allowed: false, rule: Some(rule.clone()) };
        }
        let mut first_allow = None;
        for list in self.allow_lists() {
            let Some(rule) = list.covering(subject).find(applies) else {
                return Ruling { allowed: false, rule: None };
            };
            first_allow.get_or_insert(rule);
        }
        Ruling { allowed: true, rule: first_allow.cloned() }
    }

    /// The first deny with no `after` that holds for this call.
    pub fn deny_of(&self, subject: Subject, facts: &Facts) -> Option<&Arc<Rule>> {
        self.deny.covering(subject).find(|rule| rule.holds(facts))
    }

    /// `subjects` are the spellings of one thing. With no `facts`, a condition counts as holding.
    pub fn guard(&self, subjects: &[Subject], facts: Option<&Facts>, marks: LabelSet) -> Guard {
        let mut asks: Vec<Arc<Rule>> = Vec::new();
        for rule in subjects.iter().flat_map(|&subject| self.guards.covering(subject)) {
            if !marks.contains_all(rule.after) || !rule.may_hold(facts) {
                continue;
            }
            if rule.effect == Effect::Deny {
                return Guard::Deny(rule.clone());
            }
            if !asks.iter().any(|known| known.as_written() == rule.as_written()) {
                asks.push(rule.clone());
            }
        }
        if asks.is_empty() { Guard::Pass } else { Guard::Ask(asks) }
    }

    /// The first allow list that has no rule for this call.
    pub fn refusing_list(&self, subject: Subject, facts: &Facts) -> Option<&Rules> {
        self.allow_lists().find(|list| !list.covering(subject).any(|rule| rule.holds(facts)))
    }

    /// Whether anything on the server could be allowed, whatever it turns out to offer.
    pub fn reaches(&self, server: &str) -> bool {
        !self.deny.decide_on(server) && self.allow_lists().all(|list| list.decide_on(server))
    }

    /// The denies with no `after` that are about this subject, whether or not their conditions hold.
    pub fn denies_covering(&self, subject: Subject) -> impl Iterator<Item = &Arc<Rule>> {
        self.deny.covering(subject)
    }

    pub fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.lists().flat_map(|list| list.rules())
    }

    /// The allow rules that are about this subject, whether or not their conditions hold.
    pub fn allows_covering(&self, subject: Subject) -> impl Iterator<Item = &Arc<Rule>> {
        self.allow_lists().flat_map(move |list| list.covering(subject))
    }
}
