//! Rights resolved against a fixed list of subjects, so that a call tests one bit.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::condition::Condition;
use super::facts::Facts;
use super::label::{Label, LabelSet};
use super::labels::Labels;
use super::matches::{Covered, Matches};
use super::rights::Rights;
use super::rule::Rule;
use super::rule_list::{RuleList, Rules, distinct_lists};
use super::subject::Subject;

/// A shorter list is worked out anew for each caller, since its bits would outweigh its rules.
const MIN_RULES_TO_CACHE: usize = 16;

/// One set of rights, resolved. Subjects are known by their index in the resolver's list.
#[derive(Clone)]
pub struct Permissions {
    /// The subjects that are allowed, always or on a condition.
    listed: Arc<FixedBitSet>,
    /// Only those in which a condition decides on some listed subject.
    allow_lists: Vec<Conditional>,
    deny: Option<Conditional>,
    /// The subjects that a guard covers. `None` if there are none.
    guarded: Option<Arc<FixedBitSet>>,
    /// What the guards and the labels leave to conditions. These have no say in `allows`.
    observers: Vec<Conditional>,
}

impl Permissions {
    pub fn listed(&self) -> &Arc<FixedBitSet> {
        &self.listed
    }

    /// Whether the answer for a listed subject depends on the call.
    pub fn is_conditional(&self, index: usize) -> bool {
        self.lists().any(|list| list.subjects.contains(index))
    }

    /// The conditions that the answer for a listed subject depends on.
    pub fn conditions(&self, index: usize) -> Vec<&Condition> {
        conditions_in(self.lists(), index).collect()
    }

    pub fn is_guarded(&self, index: usize) -> bool {
        self.guarded.as_ref().is_some_and(|guarded| guarded.contains(index))
    }

    /// Whether a guard or a label has a condition for the subject.
    pub fn is_observed(&self, index: usize) -> bool {
        self.observers.iter().any(|list| list.subjects.contains(index))
    }

    pub fn observing_conditions(&self, index: usize) -> impl Iterator<Item = &Condition> {
        conditions_in(self.observers.iter(), index)
    }

    pub fn allows(&self, index: usize, facts: &Facts) -> bool {
        if !self.listed.contains(index) {
            return false;
        }
        let is_asked = |list: &&Conditional| list.subjects.contains(index);
        let applies = |list: &Conditional| list.rules(index).any(|rule| rule.holds(facts));
        !self.deny.iter().filter(is_asked).any(applies)
            && self.allow_lists.iter().filter(is_asked).all(applies)
    }

    fn lists(&self) -> impl Iterator<Item = &Conditional> {
        self.allow_lists.iter().chain(&self.deny)
    }
}

fn conditions_in<'a>(
    lists: impl Iterator<Item = &'a Conditional>,
    index: usize,
) -> impl Iterator<Item = &'a Condition> {
    let lists = lists.filter(move |list| list.subjects.contains(index));
    lists.flat_map(move |list| list.rules(index)).flat_map(Rule::conditions)
}

/// What one list of rules leaves to conditions.
#[derive(Clone)]
struct Conditional {
    /// The listed subjects that it covers only on a condition.
    subjects: Arc<FixedBitSet>,
    parts: Vec<Arc<ConditionalRules>>,
}

impl Conditional {
    /// Its rules with a condition that cover the subject.
    fn rules(&self, index: usize) -> impl Iterator<Item = &Rule> {
        self.parts.iter().flat_map(move |part| {
            let from_here = &part.narrow[part.narrow.partition_point(|(at, _)| *at < index)..];
            let narrow = from_here.iter().take_while(move |(at, _)| *at == index);
            let wide = part.wide.iter().filter(move |(subjects, _)| subjects.contains(index));
            narrow.map(|(_, rule)| &**rule).chain(wide.map(|(_, rule)| &**rule))
        })
    }
}

/// The rules of one [`RuleList`] that have a condition.
#[derive(Default)]
struct ConditionalRules {
    /// Those that cover few subjects, once for each, sorted by its index.
    narrow: Vec<(usize, Arc<Rule>)>,
    wide: Vec<(Arc<FixedBitSet>, Arc<Rule>)>,
}

/// The subjects that some rules cover.
struct Coverage {
    always: FixedBitSet,
    /// Those covered on a condition.
    sometimes: FixedBitSet,
    conditional: Vec<Arc<ConditionalRules>>,
}

impl Coverage {
    fn add(&mut self, more: &Self) {
        self.always.union_with(&more.always);
        self.sometimes.union_with(&more.sometimes);
        self.conditional.extend_from_slice(&more.conditional);
    }
}

/// Turns [`Rights`] into [`Permissions`]. Each rule is matched once, however many callers have it.
pub struct Resolver {
    subject_count: usize,
    matches: Matches,
    /// For each subject, the labels that it has, always or on a condition. Empty with no labels.
    labels: Vec<LabelSet>,
    label_conditions: Vec<Conditional>,
    /// By the address of the list, which is kept so that no other can get that address.
    coverages: Mutex<HashMap<usize, (Arc<RuleList>, Coverage)>>,
    /// Every set that any permissions have. Different rules often come to the same.
    sets: Mutex<HashSet<Arc<FixedBitSet>>>,
}

impl Resolver {
    /// It can resolve any rights that are made of the rules in `rights`.
    pub fn new<'a>(
        subjects: &[Subject],
        rights: impl IntoIterator<Item = &'a Rights>,
        labels: &'a Labels,
    ) -> Self {
        let lists = rights.into_iter().flat_map(Rights::lists).chain(labels.lists());
        let mut resolver = Self {
            subject_count: subjects.len(),
            matches: Matches::new(subjects, distinct_lists(lists).flat_map(|list| list.rules())),
            labels: Vec::new(),
            label_conditions: Vec::new(),
            coverages: Mutex::default(),
            sets: Mutex::default(),
        };
        if !labels.is_empty() {
            resolver.resolve_labels(labels);
        }
        resolver
    }

    fn resolve_labels(&mut self, labels: &Labels) {
        self.labels = vec![LabelSet::default(); self.subject_count];
        for label in Label::ALL {
            let Coverage { always, mut sometimes, conditional } =
                self.coverage(labels.rules(label));
            for index in always.union(&sometimes) {
                self.labels[index].insert(label);
            }
            sometimes.difference_with(&always);
            self.label_conditions.extend(self.conditional(sometimes, conditional));
        }
    }

    /// The labels that a subject has, always or on a condition.
    pub fn labels(&self, index: usize) -> LabelSet {
        self.labels.get(index).copied().unwrap_or_default()
    }

    pub fn resolve(&self, rights: &Rights) -> Permissions {
        let allow_lists: Vec<_> = rights.allow_lists().map(|list| self.coverage(list)).collect();
        let deny = self.coverage(&rights.deny);
        // Start from all that is not denied outright, and let each allow list narrow it.
        let mut listed = deny.always.clone();
        listed.toggle_range(..);
        for list in &allow_lists {
            listed.intersect_with(&(&list.always | &list.sometimes));
        }
        let conditional = |Coverage { always, mut sometimes, conditional }| {
            sometimes.difference_with(&always);
            sometimes.intersect_with(&listed);
            self.conditional(sometimes, conditional)
        };
        let mut guarded = None;
        let mut observers = self.label_conditions.clone();
        if !rights.guards.is_empty() {
            let Coverage { always, sometimes, conditional } = self.coverage(&rights.guards);
            guarded = Some(self.shared(&always | &sometimes));
            // Every guard counts, so one with no condition does not settle the others.
            observers.extend(self.conditional(sometimes, conditional));
        }
        Permissions {
            allow_lists: allow_lists.into_iter().filter_map(conditional).collect(),
            deny: conditional(deny),
            listed: self.shared(listed),
            guarded,
            observers,
        }
    }

    /// `None` if there are no `subjects`.
    fn conditional(
        &self,
        subjects: FixedBitSet,
        parts: Vec<Arc<ConditionalRules>>,
    ) -> Option<Conditional> {
        (!subjects.is_clear()).then(|| Conditional { subjects: self.shared(subjects), parts })
    }

    /// The same permissions, for only those subjects that `is_kept` picks.
    pub fn narrow(&self, whole: &Permissions, is_kept: impl Fn(usize) -> bool) -> Permissions {
        let mut listed = FixedBitSet::with_capacity(self.subject_count);
        listed.extend(whole.listed.ones().filter(|&index| is_kept(index)));
        Permissions { listed: self.shared(listed), ..whole.clone() }
    }

    /// Adds the subjects that `rule` covers.
    pub fn add_covered(&self, rule: &Rule, subjects: &mut FixedBitSet) {
        self.matches.of(rule).add_to(subjects);
    }

    fn shared(&self, set: FixedBitSet) -> Arc<FixedBitSet> {
        let mut sets = self.sets.lock();
        if let Some(known) = sets.get(&set) {
            return known.clone();
        }
        let set = Arc::new(set);
        sets.insert(set.clone());
        set
    }

    fn coverage(&self, rules: &Rules) -> Coverage {
        let mut all = self.empty_coverage();
        for list in rules.parts() {
            if list.rules().len() < MIN_RULES_TO_CACHE {
                all.add(&self.coverage_of_list(list));
                continue;
            }
            let mut cache = self.coverages.lock();
            let (_, coverage) = cache
                .entry(Arc::as_ptr(list).addr())
                .or_insert_with(|| (list.clone(), self.coverage_of_list(list)));
            all.add(coverage);
        }
        all
    }

    fn coverage_of_list(&self, list: &RuleList) -> Coverage {
        let mut coverage = self.empty_coverage();
        let mut conditional = ConditionalRules::default();
        for rule in list.rules() {
            let covered = self.matches.of(rule);
            if !rule.is_conditional() {
                covered.add_to(&mut coverage.always);
                continue;
            }
            covered.add_to(&mut coverage.sometimes);
            match covered {
                Covered::Few(indices) => {
                    conditional.narrow.extend(indices.iter().map(|&index| (index, rule.clone())));
                }
                Covered::Many(subjects) => conditional.wide.push((subjects.clone(), rule.clone())),
            }
        }
        conditional.narrow.sort_by_key(|(index, _)| *index);
        coverage.conditional.push(Arc::new(conditional));
        coverage
    }

    fn empty_coverage(&self) -> Coverage {
        let nothing = FixedBitSet::with_capacity(self.subject_count);
        Coverage { always: nothing.clone(), sometimes: nothing, conditional: Vec::new() }
    }
}
