//! One entry of `allow`, `deny`, `ask` or a label, and when it holds.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::condition::Condition;
use super::facts::Facts;
use super::label::{Label, LabelSet};
use super::labelled::Labelled;
use super::subject::Subject;
use super::target::{Matching, RuleTarget};

/// The file and line where something was written.
#[derive(Clone, Debug)]
pub struct Place {
    /// Relative to the top file's folder.
    pub file: Arc<str>,
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    Allow,
    Deny,
    Ask,
    Label(Label),
}

impl Effect {
    pub fn matching(self) -> Matching {
        if self == Self::Allow { Matching::Strict } else { Matching::Loose }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Ask => "ask",
            Self::Label(label) => label.as_str(),
        })
    }
}

/// Who may decide an `ask`: these users, and those who have one of these roles. Each list is sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Approvers {
    pub users: Vec<String>,
    pub roles: Vec<String>,
}

impl fmt::Display for Approvers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let roles = self.roles.iter().map(|role| format!("role:{role}"));
        let names: Vec<_> = self.users.iter().cloned().chain(roles).collect();
        if names.is_empty() { f.write_str("nobody") } else { f.write_str(&names.join(", ")) }
    }
}

/// Two rules are equal when they mean the same, wherever they were written.
#[derive(Clone)]
pub struct Rule {
    pub effect: Effect,
    /// `*` for a rule that is written as `label:NAME`.
    pub target: RuleTarget,
    /// Narrows it to what has a label.
    pub labelled: Option<Arc<Labelled>>,
    /// Narrows it to the tools that are, or are not, annotated read-only.
    pub read_only: Option<bool>,
    pub when: Option<Arc<Condition>>,
    /// It holds only for a caller who has all of these marks.
    pub after: LabelSet,
    /// Of an `ask`. `None` stands for the caller's own user and the admins.
    pub approvers: Option<Approvers>,
    /// The role, user or key whose rule it is, such as "role family".
    pub owner: Arc<str>,
    pub place: Place,
}

impl Rule {
    /// One that nothing narrows.
    pub fn new(effect: Effect, target: RuleTarget, owner: Arc<str>, place: Place) -> Self {
        Self {
            effect,
            target,
            labelled: None,
            read_only: None,
            when: None,
            after: LabelSet::default(),
            approvers: None,
            owner,
            place,
        }
    }

    /// Whether it is about this subject, leaving conditions and marks aside.
    pub fn covers(&self, subject: Subject) -> bool {
        let how = self.effect.matching();
        self.target.covers(subject, self.read_only, how)
            && self.labelled.as_ref().is_none_or(|labelled| labelled.covers(subject, how))
    }

    /// Whether it is an `ask`, or a deny with `after`. Those leave what they cover listed.
    pub fn is_guard(&self) -> bool {
        self.effect == Effect::Ask || !self.after.is_empty()
    }

    /// Its own target or those of its label, each with the `read_only` that is written beside it.
    pub fn targets(&self) -> impl Iterator<Item = (&RuleTarget, Option<bool>)> {
        let own = self.labelled.is_none().then_some((&self.target, self.read_only));
        let of_label = self.labelled.iter().flat_map(|labelled| &labelled.targets);
        own.into_iter().chain(of_label.map(|(target, read_only)| (target, *read_only)))
    }

    /// Its label's condition and its own. All must hold.
    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        let of_label = self.labelled.as_ref().and_then(|labelled| labelled.when.as_deref());
        of_label.into_iter().chain(self.when.as_deref())
    }

    pub fn is_conditional(&self) -> bool {
        self.conditions().next().is_some()
    }

    /// A condition that cannot be evaluated fails closed: an allow does not hold and any other does.
    pub(super) fn holds(&self, facts: &Facts) -> bool {
        let in_doubt = self.effect != Effect::Allow;
        self.conditions().all(|condition| condition.holds(facts).unwrap_or(in_doubt))
    }

    /// With no `facts`, a condition counts as holding.
    pub(super) fn may_hold(&self, facts: Option<&Facts>) -> bool {
        facts.is_none_or(|facts| self.holds(facts))
    }

    /// Whether some arguments could make it hold. Of `facts`, only the caller counts.
    pub fn may_hold_for(&self, facts: &Facts) -> bool {
        self.conditions().all(|it| it.reads_arguments() || it.holds(facts) != Some(false))
    }

    /// Whether it holds in each of a caller's calls for which `given` does. Of `facts`, only the
    /// caller counts.
    pub fn holds_whenever(&self, given: Option<&Condition>, facts: &Facts) -> bool {
        self.conditions().all(|condition| {
            Some(condition) == given
                || (!condition.reads_arguments() && condition.holds(facts) != Some(false))
        })
    }

    /// Whether it holds wherever `other` does, for a subject that both cover.
    pub fn holds_as_often_as(&self, other: &Self) -> bool {
        other.after.contains_all(self.after)
            && self.conditions().all(|own| other.conditions().any(|theirs| theirs == own))
    }

    /// Equal for the rules that one `label:NAME` has become.
    pub(super) fn as_written(&self) -> impl Hash + Eq {
        let label = self.labelled.as_ref().map(|labelled| labelled.label);
        (self.effect, &self.target, label, self.read_only, &self.when, self.after, &self.approvers)
    }

    fn meaning(&self) -> impl Hash + Eq {
        (self.as_written(), &self.labelled)
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.meaning() == other.meaning()
    }
}

impl Eq for Rule {}

impl Hash for Rule {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.meaning().hash(state);
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.labelled {
            Some(labelled) => write!(f, "{} label:{}", self.effect, labelled.label)?,
            None => write!(f, "{} {}", self.effect, self.target)?,
        }
        if let Some(read_only) = self.read_only {
            write!(f, " (read_only: {read_only})")?;
        }
        if !self.after.is_empty() {
            write!(f, " (after: {})", self.after)?;
        }
        if let Some(approvers) = &self.approvers {
            write!(f, " (approvers: {approvers})")?;
        }
        if let Some(condition) = &self.when {
            write!(f, " when {}", condition.source())?;
        }
        Ok(())
    }
}
