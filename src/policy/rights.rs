//! What one caller may do, as lists of rules.

use std::sync::Arc;

use super::facts::Facts;
use super::rule::{Effect, Rule, Subject};

#[derive(Clone)]
pub struct Rights {
    /// `None` allows everything.
    allow: Option<Vec<Arc<Rule>>>,
    /// Further allow lists, such as a key's own, which must agree as well.
    narrowings: Vec<Vec<Arc<Rule>>>,
    pub(super) deny: Vec<Arc<Rule>>,
}

/// What the rules say of one call.
pub struct Ruling {
    pub allowed: bool,
    /// `None` when no rule allows it, or when no rule was needed.
    pub rule: Option<Arc<Rule>>,
}

impl Rights {
    /// With no `allow` list, everything that is not denied.
    pub fn new(allow: Option<Vec<Arc<Rule>>>, deny: Vec<Arc<Rule>>) -> Self {
        debug_assert!(allow.iter().flatten().all(|rule| rule.effect == Effect::Allow));
        debug_assert!(deny.iter().all(|rule| rule.effect == Effect::Deny));
        Self { allow, narrowings: Vec::new(), deny }
    }

    pub fn everything() -> Self {
        Self::new(None, Vec::new())
    }

    /// What any of the parts allows, less what any of them denies.
    pub fn union<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::new(Some(Vec::new()), Vec::new());
        for part in parts {
            match (&mut all.allow, &part.allow) {
                (Some(rules), Some(more)) => rules.extend_from_slice(more),
                _ => all.allow = None,
            }
            all.narrowings.extend_from_slice(&part.narrowings);
            all.deny.extend_from_slice(&part.deny);
        }
        all
    }

    /// What both `self` and `by` allow.
    pub fn narrowed(&self, by: &Self) -> Self {
        let mut both = self.clone();
        both.narrowings.extend(by.allow_lists().map(<[_]>::to_vec));
        both.deny.extend_from_slice(&by.deny);
        both
    }

    /// The lists of allow rules. A subject needs a rule from every one.
    pub fn allow_lists(&self) -> impl Iterator<Item = &[Arc<Rule>]> {
        self.allow.iter().chain(&self.narrowings).map(Vec::as_slice)
    }

    /// Goes through the rules one by one. A [`super::Grant`] gives the same answer at once, but
    /// cannot say which rule decided.
    pub fn decide(&self, subject: Subject, facts: &Facts) -> Ruling {
        let applies = |rule: &&Arc<Rule>| rule.covers(subject) && rule.holds(facts);
        if let Some(rule) = self.deny.iter().find(applies) {
            return Ruling { allowed: false, rule: Some(rule.clone()) };
        }
        let mut first_allow = None;
        for list in self.allow_lists() {
            let Some(rule) = list.iter().find(applies) else {
                return Ruling { allowed: false, rule: None };
            };
            first_allow.get_or_insert(rule);
        }
        Ruling { allowed: true, rule: first_allow.cloned() }
    }

    /// The first allow list that has no rule for this call.
    pub fn refusing_list(&self, subject: Subject, facts: &Facts) -> Option<&[Arc<Rule>]> {
        self.allow_lists()
            .find(|list| !list.iter().any(|rule| rule.covers(subject) && rule.holds(facts)))
    }

    /// Whether anything on the server could be allowed, whatever it turns out to offer.
    pub fn reaches(&self, server: &str) -> bool {
        let is_about_server = |rule: &Arc<Rule>| rule.target.server.matches(server);
        let covers_everything = |rule: &Rule| {
            rule.target.entry.is_none() && rule.read_only.is_none() && rule.when.is_none()
        };
        !self.deny.iter().any(|rule| covers_everything(rule) && is_about_server(rule))
            && self.allow_lists().all(|list| list.iter().any(is_about_server))
    }

    /// The deny rules that are about this subject, whether or not their conditions hold.
    pub fn denies_covering(&self, subject: Subject) -> impl Iterator<Item = &Arc<Rule>> {
        self.deny.iter().filter(move |rule| rule.covers(subject))
    }

    pub fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.allow_lists().flatten().chain(&self.deny)
    }

    /// The allow rules that are about this subject, whether or not their conditions hold.
    pub fn allows_covering(&self, subject: Subject) -> impl Iterator<Item = &Arc<Rule>> {
        self.allow_lists().flatten().filter(move |rule| rule.covers(subject))
    }
}
