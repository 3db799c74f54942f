//! Taking a person's decision on an approval.

use std::io;
use std::sync::Arc;

use super::approvers::Quorum;
use crate::dispatch::gateway::Gateway;
use crate::state::{Approval, Decider, Refusal};
use crate::telemetry::ApprovalEvent;

/// In bytes.
pub const MAX_NOTE_SIZE: usize = 2000;

pub enum Decision {
    Approve,
    /// With a note for the model, which may be empty.
    Refuse(String),
}

pub enum DecisionError {
    /// It has expired, or never was.
    Unknown,
    AlreadyDecided,
    NotAnApprover,
    /// It came with a key that has made the call.
    OwnCall,
    NotStored(io::Error),
}

impl Gateway {
    /// The oldest first.
    pub fn undecided_approvals(&self) -> Vec<Arc<Approval>> {
        let table = self.table.load();
        let mut open = self.approvals.open(|_| true);
        open.retain(|it| it.deciders().is_empty() || Quorum::live(&table, it).is_undecided());
        open
    }

    /// Returns whether other approvers have yet to decide.
    pub async fn decide(
        &self,
        id: &str,
        decider: &Decider,
        decision: &Decision,
    ) -> Result<bool, DecisionError> {
        // Again if somebody else has changed it in between.
        loop {
            let seen = self.approvals.get_unexpired(id).ok_or(DecisionError::Unknown)?;
            let (decided, is_undecided) = self.with_decision(&seen, decider, decision)?;
            let replaced = self.approvals.replace(seen, decided).await;
            let Some(approval) = replaced.map_err(DecisionError::NotStored)? else { continue };
            let (verb, event) = match decision {
                Decision::Approve => ("approved", ApprovalEvent::Approved),
                Decision::Refuse(_) => ("refused", ApprovalEvent::Refused),
            };
            if !is_undecided {
                self.telemetry.count_approval(event);
            }
            tracing::info!("{} {verb} {id}: {}", decider.name(), approval.call.summary());
            return Ok(is_undecided);
        }
    }

    /// The approval as it would be, and whether it would still be undecided.
    fn with_decision(
        &self,
        seen: &Approval,
        decider: &Decider,
        decision: &Decision,
    ) -> Result<(Approval, bool), DecisionError> {
        let table = self.table.load();
        let quorum = Quorum::live(&table, seen);
        if quorum.has_made_call(decider) {
            return Err(DecisionError::OwnCall);
        }
        if !quorum.may_decide(decider) {
            return Err(DecisionError::NotAnApprover);
        }
        if seen.is_spent || !quorum.is_undecided() {
            return Err(DecisionError::AlreadyDecided);
        }
        let mut decided = seen.clone();
        match decision {
            Decision::Approve if seen.approved_by.contains(decider) => {}
            Decision::Approve => decided.approved_by.push(decider.clone()),
            Decision::Refuse(note) => {
                let note = note[..note.floor_char_boundary(MAX_NOTE_SIZE)].trim().into();
                decided.refusal = Some(Refusal { by: decider.clone(), note });
            }
        }
        let is_undecided = Quorum { approval: &decided, ..quorum }.is_undecided();
        Ok((decided, is_undecided))
    }
}
