//! Rights resolved ahead of time against a fixed list of subjects, so that a call tests one bit.

use std::collections::HashMap;
use std::sync::Arc;

use fixedbitset::FixedBitSet;

use super::condition::Condition;
use super::facts::Facts;
use super::rights::Rights;
use super::rule::{Rule, Subject};

/// One set of rights, resolved. Subjects are known by their index in the resolver's list.
pub struct Grant {
    /// The subjects that are allowed, always or on a condition.
    listed: FixedBitSet,
    /// Those of `listed` for which a condition must be evaluated.
    conditional: FixedBitSet,
    allow_lists: Vec<Coverage>,
    deny: Coverage,
}

impl Grant {
    pub fn listed(&self) -> &FixedBitSet {
        &self.listed
    }

    /// Whether the answer for a listed subject depends on the call.
    pub fn is_conditional(&self, index: usize) -> bool {
        self.conditional.contains(index)
    }

    /// The conditions that the answer for a listed subject depends on.
    pub fn conditions(&self, index: usize) -> Vec<&Condition> {
        if !self.is_conditional(index) {
            return Vec::new();
        }
        let lists = self.allow_lists.iter().chain([&self.deny]);
        let rules = lists
            .filter(|list| list.sometimes.contains(index))
            .flat_map(|list| &list.conditional_rules)
            .filter(|covering| covering.subjects.contains(index));
        rules.filter_map(|covering| covering.rule.when.as_deref()).collect()
    }

    pub fn allows(&self, index: usize, facts: &Facts) -> bool {
        if !self.listed.contains(index) {
            return false;
        }
        if !self.is_conditional(index) {
            return true;
        }
        !self.deny.applies(index, facts)
            && self.allow_lists.iter().all(|list| list.applies(index, facts))
    }
}

/// A rule and the subjects that it covers.
struct CoveringRule {
    rule: Arc<Rule>,
    subjects: FixedBitSet,
}

/// The subjects that a list of rules covers.
struct Coverage {
    always: FixedBitSet,
    /// Those covered only on a condition.
    sometimes: FixedBitSet,
    /// The rules that have a condition.
    conditional_rules: Vec<Arc<CoveringRule>>,
}

impl Coverage {
    fn applies(&self, index: usize, facts: &Facts) -> bool {
        let holds = |covering: &Arc<CoveringRule>| {
            covering.subjects.contains(index) && covering.rule.holds(facts)
        };
        self.always.contains(index) || self.conditional_rules.iter().any(holds)
    }
}

/// Indices into [`Resolver::rules`], sorted.
type RuleSet = Vec<usize>;

/// Turns [`Rights`] into [`Grant`]s. Each rule is matched once, however many callers have it.
pub struct Resolver<'a> {
    subject_count: usize,
    /// Each server's subjects, with the index of the first.
    servers: Vec<(usize, &'a [Subject<'a>])>,
    /// The index in `rules` of each rule seen so far.
    ids: HashMap<Arc<Rule>, usize>,
    rules: Vec<Arc<CoveringRule>>,
    /// The grants made so far, by their allow lists and their deny list.
    by_rules: HashMap<(Vec<RuleSet>, RuleSet), Arc<Grant>>,
    /// Those with no condition, by what they allow: different rules often come to the same grant.
    by_outcome: HashMap<FixedBitSet, Arc<Grant>>,
}

impl<'a> Resolver<'a> {
    /// The subjects of one server should be adjacent, so that a rule can skip them together.
    pub fn new(subjects: &'a [Subject<'a>]) -> Self {
        let mut count = 0;
        let mut servers = Vec::new();
        for of_server in subjects.chunk_by(|a, b| a.server == b.server) {
            servers.push((count, of_server));
            count += of_server.len();
        }
        Self {
            subject_count: count,
            servers,
            ids: HashMap::new(),
            rules: Vec::new(),
            by_rules: HashMap::new(),
            by_outcome: HashMap::new(),
        }
    }

    /// Equal rights give the same `Arc`.
    pub fn resolve(&mut self, rights: &Rights) -> Arc<Grant> {
        let allow_lists: Vec<_> = rights.allow_lists().map(|list| self.rule_set(list)).collect();
        let key = (allow_lists, self.rule_set(&rights.deny));
        if let Some(grant) = self.by_rules.get(&key) {
            return grant.clone();
        }
        let (allow_lists, deny) = &key;
        let mut grant = Arc::new(self.grant(allow_lists, deny));
        if grant.conditional.is_clear() {
            grant = self.by_outcome.entry(grant.listed.clone()).or_insert(grant).clone();
        }
        self.by_rules.insert(key, grant.clone());
        grant
    }

    fn rule_set(&mut self, rules: &[Arc<Rule>]) -> RuleSet {
        let mut ids: RuleSet = rules.iter().map(|rule| self.id(rule)).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    fn id(&mut self, rule: &Arc<Rule>) -> usize {
        if let Some(&id) = self.ids.get(rule) {
            return id;
        }
        let mut subjects = FixedBitSet::with_capacity(self.subject_count);
        for &(first_index, of_server) in &self.servers {
            if !rule.target.server.matches(of_server[0].server) {
                continue;
            }
            for (index, &subject) in (first_index..).zip(of_server) {
                if rule.covers_entry(subject) {
                    subjects.insert(index);
                }
            }
        }
        self.ids.insert(rule.clone(), self.rules.len());
        self.rules.push(Arc::new(CoveringRule { rule: rule.clone(), subjects }));
        self.rules.len() - 1
    }

    fn coverage(&self, rules: &RuleSet) -> Coverage {
        let mut always = FixedBitSet::with_capacity(self.subject_count);
        let mut sometimes = always.clone();
        let mut conditional_rules = Vec::new();
        for covering in rules.iter().map(|&id| &self.rules[id]) {
            if covering.rule.when.is_some() {
                sometimes.union_with(&covering.subjects);
                conditional_rules.push(covering.clone());
            } else {
                always.union_with(&covering.subjects);
            }
        }
        sometimes.difference_with(&always);
        Coverage { always, sometimes, conditional_rules }
    }

    fn grant(&self, allow_lists: &[RuleSet], deny: &RuleSet) -> Grant {
        let allow_lists: Vec<_> = allow_lists.iter().map(|list| self.coverage(list)).collect();
        let deny = self.coverage(deny);
        // Start from all that is not denied outright, and let each allow list narrow it.
        let mut listed = deny.always.clone();
        listed.toggle_range(..);
        let mut conditional = deny.sometimes.clone();
        for list in &allow_lists {
            listed.intersect_with(&(&list.always | &list.sometimes));
            conditional.union_with(&list.sometimes);
        }
        conditional.intersect_with(&listed);
        Grant { listed, conditional, allow_lists, deny }
    }
}
