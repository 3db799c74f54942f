//! The files' `labels`: which subjects have which label.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::facts::Facts;
use super::label::{Label, LabelSet};
use super::labelled::Labelled;
use super::rule::Rule;
use super::rule_list::{RuleList, Rules};
use super::subject::Subject;

#[derive(Default)]
pub struct Labels {
    /// Both are in the order of [`Label::ALL`].
    rules: [Rules; 3],
    labelled: [Vec<Arc<Labelled>>; 3],
}

impl Labels {
    pub fn set(&mut self, label: Label, rules: Vec<Arc<Rule>>) {
        let mut by_condition = BTreeMap::new();
        for rule in &rules {
            let source = rule.when.as_ref().map(|when| when.source());
            let (_, targets) = by_condition.entry(source).or_insert((&rule.when, Vec::new()));
            targets.push((rule.target.clone(), rule.read_only));
        }
        self.labelled[label as usize] = by_condition
            .into_values()
            .map(|(when, targets)| Arc::new(Labelled::new(label, when.clone(), targets)))
            .collect();
        self.rules[label as usize] = Rules::new(rules);
    }

    pub fn is_empty(&self) -> bool {
        self.rules.iter().all(Rules::is_empty)
    }

    pub fn rules(&self, label: Label) -> &Rules {
        &self.rules[label as usize]
    }

    pub fn lists(&self) -> impl Iterator<Item = &Arc<RuleList>> {
        self.rules.iter().flat_map(Rules::parts)
    }

    /// All that `label:NAME` stands for.
    pub fn labelled(&self, label: Label) -> &[Arc<Labelled>] {
        &self.labelled[label as usize]
    }

    /// With no `facts`, a condition counts as holding.
    pub fn of(&self, subject: Subject, facts: Option<&Facts>) -> LabelSet {
        let has = |&label: &Label| self.rules(label).covering(subject).any(|it| it.may_hold(facts));
        Label::ALL.into_iter().filter(has).collect()
    }
}
