//! Deciding on approvals, and showing and clearing a user's marks.
//!
//! All of it works under `admin.read_only`, since none of it is in a file of the user's.

use http::StatusCode;
use jiff::Timestamp;
use serde::Serialize;

use super::actor::Actor;
use super::error::{HttpResult, bad_request, forbidden, not_found, state_error};
use super::service::Admin;
use crate::capacity::LARGE_WORK;
use crate::dispatch::{Decision, DecisionError, MAX_NOTE_SIZE};
use crate::http::HttpError;
use crate::policy::{ANONYMOUS, Label};
use crate::protocol::clip;
use crate::state::{Bearer, Decider};

#[derive(Serialize)]
pub struct MarkDescription {
    pub label: Label,
    /// As the request log names it.
    pub key: Option<String>,
    pub grant: Option<String>,
    pub server: String,
    pub name: String,
    pub time: Timestamp,
}

#[derive(Serialize)]
pub struct UserMarks {
    pub marks: Vec<MarkDescription>,
    /// Their record cannot be read or was lost, so all of theirs count as marked with every label.
    pub unknown: bool,
}

impl Admin {
    /// Callers size the arguments, and conditions are asked about them again.
    pub(super) async fn before_reading_approvals(&self, actor: &Actor) {
        self.gateway.capacity.memory.share(actor.holder()).before_work(LARGE_WORK).await;
    }

    pub(super) fn decider(&self, actor: &Actor) -> Decider {
        let is_unlisted =
            actor.user.as_ref().is_some_and(|name| self.desired().user(name).is_none());
        Decider {
            user: actor.user.as_deref().map(String::from),
            account: actor.account.number,
            key: actor.key.as_deref().map(String::from),
            unlisted_roles: is_unlisted.then(|| actor.roles.clone()),
        }
    }

    /// Returns the approval's state: `approved`, `refused`, or `waiting` for other approvers.
    pub(super) async fn decide(
        &self,
        actor: &Actor,
        id: &str,
        (decision, note): (&str, &str),
    ) -> HttpResult<&'static str> {
        if note.len() > MAX_NOTE_SIZE {
            return Err(bad_request(format!("The note is over {MAX_NOTE_SIZE} bytes")));
        }
        let (decision, state) = match decision {
            "approve" => (Decision::Approve, "approved"),
            "refuse" => (Decision::Refuse(note.into()), "refused"),
            _ => return Err(bad_request("`decision` must be `approve` or `refuse`")),
        };
        self.before_reading_approvals(actor).await;
        match self.gateway.decide(id, &self.decider(actor), &decision).await {
            Ok(is_undecided) => Ok(if is_undecided { "waiting" } else { state }),
            Err(DecisionError::Unknown) => Err(no_such_approval(id)),
            Err(DecisionError::AlreadyDecided) => {
                Err(HttpError::new(StatusCode::CONFLICT, "This has been decided already"))
            }
            Err(DecisionError::NotAnApprover) => {
                Err(forbidden(format!("The rule's `approvers` do not include {actor}")))
            }
            Err(DecisionError::OwnCall) => {
                Err(forbidden("This key has made the call, so it cannot decide on it"))
            }
            Err(DecisionError::NotStored(error)) => Err(state_error("a decision", &error)),
        }
    }

    pub(super) fn list_marks(&self, actor: &Actor, user: &str) -> HttpResult<UserMarks> {
        self.check_marks_of(actor, user)?;
        let mut marks = Vec::new();
        for marked in self.gateway.marks.of_user(user) {
            let grant = match marked.bearer {
                Bearer::Grant(id) => Some(id.to_string()),
                Bearer::Key(_) | Bearer::User => None,
            };
            marks.extend(marked.marks.into_iter().map(|mark| MarkDescription {
                label: mark.label,
                key: marked.key.clone(),
                grant: grant.clone(),
                server: mark.server,
                name: mark.name,
                time: mark.time,
            }));
        }
        // Not what an earlier user of that name has read.
        marks.retain(|mark| actor.is_admin || actor.account.owns_token(mark.time.as_second()));
        Ok(UserMarks { marks, unknown: self.gateway.marks.are_unknown(user) })
    }

    pub(super) async fn clear_marks(&self, actor: &Actor, user: &str) -> HttpResult<()> {
        self.check_marks_of(actor, user)?;
        let cleared = self.gateway.marks.clear(user).await;
        cleared.map_err(|error| state_error("the clearing of marks", &error))?;
        tracing::info!("{actor} cleared the marks of user `{user}`");
        Ok(())
    }

    fn check_marks_of(&self, actor: &Actor, user: &str) -> HttpResult<()> {
        // A provider could call somebody that, who must not act for all callers with no key.
        if user == ANONYMOUS {
            return actor.require_admin();
        }
        actor.require_admin_or_user(user)?;
        let desired = self.desired();
        if desired.user(user).is_none() && desired.settings.oidc.is_none() {
            return Err(not_found(format!("user `{}`", clip(user))));
        }
        Ok(())
    }
}

pub fn no_such_approval(id: &str) -> HttpError {
    not_found(format!("approval `{}`; it may have expired", clip(id)))
}
