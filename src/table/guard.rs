//! Labels and guards: what is asked about a call that the allows and the plain denies let through.

use super::group::Group;
use super::principal::Principal;
use super::snapshot::Table;
use crate::policy::{Facts, Guard, LabelSet, Subject, normalize_uri};
use crate::protocol::Json;

/// What a request uses.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Entry(usize),
    /// `uri` is as it is sent to the server. It need not be listed.
    Resource {
        group: &'a Group,
        uri: &'a str,
    },
}

/// With no `arguments`, a condition counts as holding. A read of a resource has `{}`.
impl Table {
    pub fn labels_of(&self, who: &Principal, target: Target, arguments: Option<&Json>) -> LabelSet {
        self.labels_given(who, target, || arguments.map(|arguments| who.facts(arguments)))
    }

    pub(super) fn labels_given<'a>(
        &self,
        who: &Principal,
        target: Target,
        facts: impl FnOnce() -> Option<Facts<'a>>,
    ) -> LabelSet {
        match target {
            Target::Entry(index) => {
                let possible = self.principals.resolver.labels(index);
                if possible.is_empty() || !who.permissions.is_observed(index) {
                    return possible;
                }
            }
            Target::Resource { .. } if !self.desired.has_labels() => return LabelSet::default(),
            Target::Resource { .. } => {}
        }
        let facts = facts();
        let labels_of = |&subject: &Subject| self.desired.labels.of(subject, facts.as_ref()).iter();
        self.with_subjects(target, |subjects| subjects.iter().flat_map(labels_of).collect())
    }

    /// Whether any `ask`, or deny with `after`, covers it.
    pub fn may_guard(&self, who: &Principal, target: Target) -> bool {
        let guards = who.rights.guard_list();
        match target {
            Target::Entry(index) => who.permissions.is_guarded(index),
            Target::Resource { .. } if guards.is_empty() => false,
            Target::Resource { .. } => self.with_subjects(target, |subjects| {
                subjects.iter().any(|&subject| guards.covering(subject).next().is_some())
            }),
        }
    }

    /// `marks` are the caller's.
    pub fn guard(
        &self,
        who: &Principal,
        target: Target,
        arguments: Option<&Json>,
        marks: LabelSet,
    ) -> Guard {
        self.guard_given(who, target, || arguments.map(|arguments| who.facts(arguments)), marks)
    }

    pub(super) fn guard_given<'a>(
        &self,
        who: &Principal,
        target: Target,
        facts: impl FnOnce() -> Option<Facts<'a>>,
        marks: LabelSet,
    ) -> Guard {
        if !self.may_guard(who, target) {
            return Guard::Pass;
        }
        let facts = facts();
        self.with_subjects(target, |subjects| who.rights.guard(subjects, facts.as_ref(), marks))
    }

    /// A server may read an odd spelling of a URI in its own way, so the rules see that too.
    fn with_subjects<T>(&self, target: Target, ask: impl FnOnce(&[Subject]) -> T) -> T {
        match target {
            Target::Entry(index) => ask(&[self.entries[index].subject()]),
            Target::Resource { group, uri } => group.with_resource(&normalize_uri(uri), |normal| {
                ask(&[normal, Subject { name: uri, ..normal }])
            }),
        }
    }
}
