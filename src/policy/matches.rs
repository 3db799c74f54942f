//! Which subjects each rule covers, found in one pass over the subjects.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use super::labelled::Labelled;
use super::rule::Rule;
use super::rule_list::RuleList;
use super::subject::Subject;
use super::target::{Matching, RuleTarget};

/// The indices of some subjects, in the smaller of two forms.
pub enum Covered {
    Few(Vec<usize>),
    Many(Arc<FixedBitSet>),
}

impl Covered {
    fn new(indices: Vec<usize>, subject_count: usize) -> Self {
        if indices.len() * usize::BITS as usize <= subject_count {
            return Self::Few(indices);
        }
        Self::Many(Arc::new(indices.into_iter().collect()))
    }

    pub fn add_to(&self, subjects: &mut FixedBitSet) {
        match self {
            Self::Few(indices) => subjects.extend(indices.iter().copied()),
            Self::Many(many) => subjects.union_with(many),
        }
    }
}

/// All of a rule that has a say in what it covers.
type Reach = (Matching, RuleTarget, Option<Arc<Labelled>>, Option<bool>);

fn reach(rule: &Rule) -> Reach {
    (rule.effect.matching(), rule.target.clone(), rule.labelled.clone(), rule.read_only)
}

pub struct Matches {
    by_reach: HashMap<Reach, Covered>,
    nothing: Covered,
    everything: Covered,
}

impl Matches {
    pub fn new<'a>(subjects: &[Subject], rules: impl Iterator<Item = &'a Arc<Rule>>) -> Self {
        let distinct: HashMap<_, _> = rules.map(|rule| (reach(rule), rule.clone())).collect();
        let list = RuleList::new(distinct.into_values().collect());
        let mut indices = vec![Vec::new(); list.rules().len()];
        for (index, &subject) in subjects.iter().enumerate() {
            for position in list.positions_covering(subject) {
                indices[position].push(index);
            }
        }
        let covered = indices.into_iter().map(|indices| Covered::new(indices, subjects.len()));
        Self {
            by_reach: list.rules().iter().map(|rule| reach(rule)).zip(covered).collect(),
            nothing: Covered::Few(Vec::new()),
            everything: Covered::Many(Arc::new((0..subjects.len()).collect())),
        }
    }

    /// A rule that [`Matches::new`] was not given fails closed.
    pub fn of(&self, rule: &Rule) -> &Covered {
        self.by_reach.get(&reach(rule)).unwrap_or(match rule.effect.matching() {
            Matching::Strict => &self.nothing,
            Matching::Loose => &self.everything,
        })
    }
}
