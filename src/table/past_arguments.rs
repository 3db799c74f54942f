//! Asking the rules about a call that was made earlier, whose arguments may not have been kept.

use serde::{Deserialize, Serialize};

use super::guard::Target;
use super::principal::Principal;
use super::snapshot::Table;
use crate::policy::{ANONYMOUS, Condition, Facts, Guard, LabelSet};
use crate::protocol::Json;
use crate::secret::hash_key;

const DIGEST_LENGTH: usize = 24;
/// They have to fit in a task's id.
const MAX_OUTCOMES: usize = 1024;

#[derive(Clone)]
pub enum PastArguments {
    /// As they were sent.
    Kept(Json),
    Gone(Outcomes),
}

/// What each of a caller's conditions has said of a call's arguments. It stands in for those while
/// the conditions are the same. The field names are a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outcomes {
    /// Of the conditions, and of the roles that they may read.
    digest: String,
    /// For each condition `y`, `n`, or `?` if it could not be evaluated.
    letters: String,
}

impl Outcomes {
    pub fn of(who: &Principal, index: usize, arguments: &Json) -> Self {
        let (conditions, facts) = (who.conditions(index), who.facts(arguments));
        let letter = |condition: &&Condition| match condition.holds(&facts) {
            Some(true) => 'y',
            Some(false) => 'n',
            None => '?',
        };
        let letters = conditions.iter().take(MAX_OUTCOMES).map(letter).collect();
        Self { digest: digest(who, &conditions), letters }
    }

    /// Under other conditions nothing is known, so an allow does not hold and any other rule does.
    fn facts<'a>(&self, who: &'a Principal, index: usize) -> Facts<'a> {
        let conditions = who.conditions(index);
        let letters = if self.digest == digest(who, &conditions) { &*self.letters } else { "" };
        let known = conditions.into_iter().zip(letters.chars()).filter(|&(_, it)| it != '?');
        let outcomes = known.map(|(condition, letter)| (condition.source(), letter == 'y'));
        Facts::of_outcomes(outcomes.collect(), who.user.as_deref().unwrap_or(ANONYMOUS), &who.roles)
    }
}

fn digest(who: &Principal, conditions: &[&Condition]) -> String {
    let sources: Vec<_> = conditions.iter().map(|condition| condition.source()).collect();
    hash_key(&Json::of(&(sources, &who.roles)).to_string())[..DIGEST_LENGTH].into()
}

/// In each method, `index` is the tool's in this table.
impl PastArguments {
    pub fn size(&self) -> usize {
        match self {
            Self::Kept(arguments) => arguments.as_bytes().len(),
            Self::Gone(outcomes) => outcomes.digest.len() + outcomes.letters.len(),
        }
    }

    /// Whether the principal could make the same call now, leaving guards aside.
    pub fn are_allowed(&self, table: &Table, who: &Principal, index: usize) -> bool {
        match self {
            _ if !who.has_condition_on(index) => who.lists(index),
            Self::Kept(arguments) => table.allows_again(who, index, arguments),
            Self::Gone(outcomes) => who.allows(index, &outcomes.facts(who, index)) == Ok(true),
        }
    }

    pub fn labels(&self, table: &Table, who: &Principal, index: usize) -> LabelSet {
        table.labels_given(who, Target::Entry(index), || Some(self.facts(who, index)))
    }

    pub fn guard(&self, table: &Table, who: &Principal, index: usize, marks: LabelSet) -> Guard {
        table.guard_given(who, Target::Entry(index), || Some(self.facts(who, index)), marks)
    }

    fn facts<'a>(&self, who: &'a Principal, index: usize) -> Facts<'a> {
        match self {
            Self::Kept(arguments) => who.facts(arguments),
            Self::Gone(outcomes) => outcomes.facts(who, index),
        }
    }
}
