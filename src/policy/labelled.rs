//! What a rule's `label:NAME` stands for.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::condition::Condition;
use super::label::Label;
use super::subject::Subject;
use super::target::{Matching, RuleTarget, TargetIndex};

/// The subjects that have a label on one condition, or on none. A `label:NAME` in the files becomes
/// one rule for each of these, so that what a rule covers never depends on the call.
pub struct Labelled {
    pub label: Label,
    pub when: Option<Arc<Condition>>,
    /// Each with its `read_only`.
    pub targets: Vec<(RuleTarget, Option<bool>)>,
    index: TargetIndex,
    /// Of `targets`, so that comparing two rules takes no longer for a long list.
    digest: u64,
}

impl Labelled {
    pub(super) fn new(
        label: Label,
        when: Option<Arc<Condition>>,
        targets: Vec<(RuleTarget, Option<bool>)>,
    ) -> Self {
        let mut hasher = DefaultHasher::new();
        targets.hash(&mut hasher);
        let index = TargetIndex::new(targets.iter().map(|(target, _)| (target, Matching::Loose)));
        Self { label, when, targets, index, digest: hasher.finish() }
    }

    pub(super) fn covers(&self, subject: Subject, how: Matching) -> bool {
        self.index.candidates(subject).into_iter().any(|position| {
            let (target, read_only) = &self.targets[position];
            target.covers(subject, *read_only, how)
        })
    }

    fn meaning(&self) -> impl Hash + Eq {
        (self.label, &self.when, self.digest)
    }
}

impl PartialEq for Labelled {
    fn eq(&self, other: &Self) -> bool {
        self.meaning() == other.meaning()
    }
}

impl Eq for Labelled {}

impl Hash for Labelled {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.meaning().hash(state);
    }
}
