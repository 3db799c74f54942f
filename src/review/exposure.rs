//! The callers who can read private data and untrusted text, and then send data out, with nothing
//! asked or denied on the way. A model that the text misleads can do the same.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::accounts::{accounts, caller_name};
use super::subjects::PlanSubjects;
use crate::config::{Desired, Transport, User, Warning};
use crate::policy::{Label, LabelSet, Rule, distinct_lists};
use crate::protocol::Json;
use crate::table::{Principal, Table, Target};

pub const EXPOSURE_MEND: &str = "give each such caller, or a role of theirs, \
    `ask: [{match: \"label:outbound\", after: [private, untrusted]}]`, or the same under `deny`";

#[derive(Serialize, Deserialize)]
pub struct Exposure {
    pub user: String,
    /// Set for a key that has rules of its own.
    pub key: Option<String>,
    /// An example for each label.
    pub private: String,
    pub untrusted: String,
    pub outbound: String,
    /// In a plan, whether the change brings it about.
    pub is_new: bool,
}

impl Exposure {
    /// Whether the top file, the user or the key ignores the warning.
    pub fn is_accepted_in(&self, desired: &Desired) -> bool {
        let mut entries = vec![&desired.written.settings];
        if let Some(user) = desired.user(&self.user) {
            entries.push(&user.entry);
            let keys = user.keys.iter().filter(|key| Some(&key.name) == self.key.as_ref());
            entries.extend(keys.map(|key| &key.entry));
        }
        entries.iter().any(|entry| entry.ignores(Warning::ExposedCaller))
    }

    pub fn describe(&self) -> String {
        let Self { private, untrusted, outbound, .. } = self;
        let mut text = format!(
            "{} can reach all three labels with nothing asked or denied: {private} is private, \
             {untrusted} untrusted and {outbound} outbound",
            caller_name(&self.user, self.key.as_deref())
        );
        if private == outbound {
            text += &format!("; as it is both, guard {outbound} with `after: [untrusted]`");
        }
        text
    }
}

/// One way for a caller to use something that has a label.
struct Step {
    index: usize,
    label: Label,
    /// The marks that it is sure to leave.
    leaves: LabelSet,
    /// The `after` of each guard that is sure to stop it.
    stopped_after: Vec<LabelSet>,
}

impl Step {
    fn is_free(&self, marks: LabelSet) -> bool {
        !self.stopped_after.iter().any(|&after| marks.contains_all(after))
    }

    fn is_like(&self, other: &Self) -> bool {
        (self.label, self.leaves) == (other.label, other.leaves)
            && self.stopped_after == other.stopped_after
    }
}

pub fn exposures(desired: &Arc<Desired>) -> Vec<Exposure> {
    if Label::ALL.iter().any(|&label| desired.labels.rules(label).is_empty()) {
        return Vec::new();
    }
    let (subjects, table) = PlanSubjects::labelled(desired);
    let labelled = labelled_entries(&table);
    let is_personal = is_personal(desired);
    let mut known = HashMap::new();
    let mut found = Vec::new();
    for (name, account) in accounts(&table, &table.principal_with_roles(None, &[])) {
        let who = &*account.principal;
        let user = desired.user(&name.user).filter(|_| name.key.is_none());
        if account.follows_user || user.is_some_and(|user| has_only_narrowed_keys(desired, user)) {
            continue;
        }
        // Most users have nothing but roles, and so the same answer as others.
        let lists: Vec<_> = who.rights.lists().map(Arc::as_ptr).collect();
        let person = is_personal.then(|| (who.user.clone(), who.roles.clone()));
        let chain = known
            .entry((lists, who.listed().clone(), person))
            .or_insert_with(|| find_chain(&steps(&table, who, &labelled)));
        let Some(chain) = *chain else { continue };
        let [private, untrusted, outbound] = chain.map(|index| subjects.all[index].to_string());
        let (user, key) = (name.user, name.key);
        found.push(Exposure { user, key, private, untrusted, outbound, is_new: false });
    }
    found
}

/// Whether keys with rules of their own are the user's only way in, so that nobody calls with just
/// the user's rules.
fn has_only_narrowed_keys(desired: &Desired, user: &User) -> bool {
    let has_another_way = user.password_hash.is_some()
        || user.lacks_secret()
        || desired.settings.oidc.is_some()
        || desired.settings.transport == Transport::Stdio;
    !has_another_way
        && !user.keys.is_empty()
        && user.keys.iter().all(|key| key.is_narrowed || !key.scopes.mcp)
}

/// An entry's index, with the labels' rules that cover it.
type LabelledEntry<'a> = (usize, Vec<(Label, &'a Arc<Rule>)>);

fn labelled_entries(table: &Table) -> Vec<LabelledEntry<'_>> {
    let mut labelled = Vec::new();
    for (index, entry) in table.entries.iter().enumerate() {
        let covering = |label| {
            let rules = table.desired.labels.rules(label).covering(entry.subject());
            rules.map(move |rule| (label, rule))
        };
        let rules: Vec<_> = Label::ALL.into_iter().flat_map(covering).collect();
        if !rules.is_empty() {
            labelled.push((index, rules));
        }
    }
    // A name is a better example than a pattern, and a tool than anything else.
    labelled.sort_by_key(|&(index, _)| {
        let subject = table.entries[index].subject();
        (subject.kind, subject.name.contains('*'), subject.name == "*")
    });
    labelled
}

/// Whether some condition is about the caller alone.
fn is_personal(desired: &Desired) -> bool {
    let lists =
        desired.all_rights().flat_map(|rights| rights.lists()).chain(desired.labels.lists());
    let rules = distinct_lists(lists).flat_map(|list| list.rules());
    rules.flat_map(|rule| rule.conditions()).any(|condition| !condition.reads_arguments())
}

/// One of each kind. A model chooses the arguments, so a condition on them stops nothing, unless
/// it is the label's own.
fn steps(table: &Table, who: &Principal, labelled: &[LabelledEntry]) -> Vec<Step> {
    let facts = who.facts(&Json::EMPTY_OBJECT);
    let mut steps: Vec<Step> = Vec::new();
    for &(index, ref rules) in labelled.iter().filter(|(index, _)| who.lists(*index)) {
        let mut guards = Vec::new();
        if who.is_conditional(index) || table.may_guard(who, Target::Entry(index)) {
            let subject = table.entries[index].subject();
            let can_hold = |rule: &Arc<Rule>| rule.may_hold_for(&facts);
            if !who.rights.allow_lists().all(|list| list.covering(subject).any(can_hold))
                && table.tool_behind(who, index).is_none()
            {
                continue;
            }
            guards.extend(who.rights.guard_list().covering(subject));
            guards.extend(who.rights.denies_covering(subject));
        }
        for &(label, rule) in rules.iter().filter(|(_, rule)| rule.may_hold_for(&facts)) {
            let is_sure = |other: &Rule| other.holds_whenever(rule.when.as_deref(), &facts);
            let step = Step {
                index,
                label,
                leaves: rules.iter().filter(|(_, it)| is_sure(it)).map(|&(it, _)| it).collect(),
                stopped_after: guards.iter().filter(|it| is_sure(it)).map(|it| it.after).collect(),
            };
            if !steps.iter().any(|known| known.is_like(&step)) {
                steps.push(step);
            }
        }
    }
    steps
}

/// An entry for each label, in the order of [`Label::ALL`]. The first two may be used in either
/// order, or at once, and the marks that each leaves may set off a guard of the next.
fn find_chain(steps: &[Step]) -> Option<[usize; 3]> {
    let free = |label, marks| steps.iter().filter(move |it| it.label == label && it.is_free(marks));
    // A call's own marks come too late for its guards, so one that reads and sends needs no other.
    let reads_and_sends = LabelSet::from_iter([Label::Private, Label::Outbound]);
    for untrusted in free(Label::Untrusted, LabelSet::default()) {
        let mut next = steps.iter().filter(|it| it.is_free(untrusted.leaves));
        if let Some(both) = next.find(|it| it.leaves.contains_all(reads_and_sends)) {
            return Some([both.index, untrusted.index, both.index]);
        }
    }
    for (one, other) in [(Label::Private, Label::Untrusted), (Label::Untrusted, Label::Private)] {
        for first in free(one, LabelSet::default()) {
            let at_once = first.leaves.contains(other).then_some(first);
            for second in free(other, first.leaves).chain(at_once) {
                let marks = first.leaves.iter().chain(second.leaves.iter()).collect();
                let Some(outbound) = free(Label::Outbound, marks).next() else { continue };
                let (private, untrusted) =
                    if one == Label::Private { (first, second) } else { (second, first) };
                return Some([private.index, untrusted.index, outbound.index]);
            }
        }
    }
    None
}
