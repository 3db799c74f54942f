//! Marking a caller with the labels of what they are given, and looking their marks up.

use jiff::Timestamp;

use super::caller::Caller;
use super::gateway::Gateway;
use crate::policy::{ANONYMOUS, LabelSet};
use crate::protocol::{CallError, Json, clip};
use crate::state::{Bearer, Mark, Recipient, explain_failure};
use crate::table::{Credential, Guard, Target};

impl Gateway {
    /// Whose marks are the caller's. `None` where no model reads the results.
    fn bearer<'a>(&self, caller: &'a Caller) -> Option<(&'a str, Bearer)> {
        let bearer = match &caller.credential {
            Credential::Key(sha256) => Bearer::Key(*sha256),
            Credential::Grant { grant, .. } => Bearer::of(&grant.terms),
            Credential::ProviderToken(_) | Credential::Nothing { .. } => Bearer::User,
            Credential::User(_) if !self.is_daemon => Bearer::User,
            // A person in the console, or the gateway itself.
            Credential::User(_) | Credential::Unlisted { .. } | Credential::Operator => {
                return None;
            }
        };
        Some((caller.user().unwrap_or(ANONYMOUS), bearer))
    }

    /// Call [`Self::catch_up_for_guards`] first.
    pub(super) fn marks_of(&self, caller: &Caller) -> (LabelSet, Vec<Mark>) {
        let marks = self.bearer(caller).map(|(user, bearer)| self.marks.of(user, bearer));
        let (labels, mut marks) = marks.unwrap_or_default();
        // They are not to learn what an earlier user of that name has read.
        marks.retain(|mark| caller.principal.account.owns_token(mark.time.as_second()));
        (labels, marks)
    }

    /// Keeps the caller's marks for another day.
    pub(super) fn keep_marks(&self, caller: &Caller) {
        if caller.table.desired.has_labels()
            && let Some((user, bearer)) = self.bearer(caller)
        {
            self.marks.note_call(user, bearer);
        }
    }

    /// Call it before asking the guards, since another replica may only just have marked the caller
    /// or decided on their call. What no mark could bring under a guard makes no round trip.
    pub(super) async fn catch_up_for_guards(
        &self,
        caller: &Caller,
        target: Target<'_>,
        arguments: Option<&Json>,
    ) -> Result<(), CallError> {
        let Caller { table, principal, .. } = caller;
        if !self.state.is_shared()
            || matches!(table.guard(principal, target, arguments, LabelSet::ALL), Guard::Pass)
        {
            return Ok(());
        }
        self.state.catch_up().await.map_err(|error| {
            let why = explain_failure("a guard", &error);
            CallError::gateway(format!(
                "this depends on marks or an approval, and the gateway {why}"
            ))
        })
    }

    /// Whether an `ask`, or a deny with `after`, stands against what cannot be held: a completion or
    /// a subscription. Also true if that cannot be found out.
    pub(super) async fn is_guarded(&self, caller: &Caller, target: Target<'_>) -> bool {
        let Caller { table, principal, .. } = caller;
        if !table.may_guard(principal, target) {
            return false;
        }
        self.catch_up_for_guards(caller, target, None).await.is_err()
            || !matches!(table.guard(principal, target, None, self.marks_of(caller).0), Guard::Pass)
    }

    /// For what comes with no arguments to ask a label's condition about, which then counts as holding.
    pub(super) async fn mark_unconditionally(
        &self,
        caller: &Caller,
        target: Target<'_>,
    ) -> Result<(), CallError> {
        self.mark(caller, target, caller.table.labels_of(&caller.principal, target, None)).await
    }

    /// Call it before anything of `target` reaches the caller, which on an error nothing may.
    pub(super) async fn mark(
        &self,
        caller: &Caller,
        target: Target<'_>,
        labels: LabelSet,
    ) -> Result<(), CallError> {
        let Some((user, bearer)) = self.bearer(caller).filter(|_| !labels.is_empty()) else {
            return Ok(());
        };
        let server = match target {
            Target::Entry(index) => &*caller.table.entries[index].server,
            Target::Resource { group, .. } => &*group.name,
        };
        let name = caller.shown_name(target);
        let time = caller.principal.account.issue_time(Timestamp::now());
        let mark = |label| Mark { label, server: server.into(), name: clip(&name).into(), time };
        let client = match &caller.credential {
            Credential::Grant { grant, .. } => Some(grant.terms.client.id.as_str()),
            _ => None,
        };
        let (account, key) = (caller.principal.account.number, caller.principal.key.as_deref());
        let recipient = Recipient { user, account, bearer, key, client };
        self.marks.add(&recipient, labels.iter().map(mark).collect()).await.map_err(|error| {
            let why = explain_failure("a mark", &error);
            CallError::gateway(format!("this has a label, and the gateway {why}"))
        })
    }
}
