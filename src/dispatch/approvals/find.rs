//! Finding the approval that a call waits on, or asking for a new one.

use std::sync::Arc;

use jiff::Timestamp;

use super::approvers::Quorum;
use super::draft::digest_of_round;
use super::elicit;
use super::replies::{answers_not_approved, expired, not_stored};
use crate::dispatch::call::Call;
use crate::dispatch::failure::Failure;
use crate::dispatch::questions::request_state::RequestState;
use crate::dispatch::questions::rounds::target;
use crate::protocol::{Abilities, CallError};
use crate::state::{Approval, Approvals, JoinError, MAX_PENDING_APPROVALS};
use crate::telemetry::ApprovalEvent;

/// `joined` is the id of the one that this request has waited on so far.
pub async fn find_approval(
    call: &mut Call<'_>,
    joined: Option<&str>,
    wanted: &Approval,
) -> Result<Arc<Approval>, Failure> {
    let approvals = &call.gateway.approvals;
    let mut approval = match find_own(call, joined, wanted)? {
        Some(approval) => approval,
        None => join(call, wanted).await?,
    };
    if approval.expires <= Timestamp::now() {
        return Err(expired().into());
    }
    if !call.gateway.is_daemon {
        elicit::take_answer(call, &approval).await?;
        approval = approvals.get(&approval.id).ok_or_else(expired)?;
    }
    if approval.digest == wanted.digest {
        // Nobody has approved answers that come with it, so the server asks its questions afresh.
        call.request.params.retain(|key| key != "requestState" && key != "inputResponses");
    }
    Ok(bring_up_to_date(approvals, approval, wanted).await?)
}

/// The one that this request has joined, or that of its round.
fn find_own(
    call: &Call,
    joined: Option<&str>,
    wanted: &Approval,
) -> Result<Option<Arc<Approval>>, CallError> {
    let gateway = call.gateway;
    let joined = joined.and_then(|id| gateway.approvals.get(id));
    let is_genuine = |state: &str| {
        RequestState::is_genuine(state, &gateway.signer, &target(call), Timestamp::now())
    };
    let Some(state) = call.request.params.text("requestState").filter(|state| is_genuine(state))
    else {
        return Ok(joined.filter(|approval| approval.digest == wanted.digest));
    };
    let digest = digest_of_round(&wanted.digest, &state);
    let joined = joined.filter(|approval| approval.digest == digest);
    // To hold it as a first round would start the tool a second time.
    joined.or_else(|| gateway.approvals.find(&digest)).ok_or_else(answers_not_approved).map(Some)
}

/// Another key of the same user may have other rules and marks, and a reload may bring new rules.
async fn bring_up_to_date(
    approvals: &Approvals,
    mut approval: Arc<Approval>,
    wanted: &Approval,
) -> Result<Arc<Approval>, CallError> {
    while !approval.is_spent
        && let Some(merged) = approval.merged_with(wanted)
    {
        approvals.replace(approval.clone(), merged).await.map_err(not_stored)?;
        approval = approvals.get_unexpired(&approval.id).ok_or_else(expired)?;
    }
    Ok(approval)
}

async fn join(call: &Call<'_>, wanted: &Approval) -> Result<Arc<Approval>, Failure> {
    let gateway = call.gateway;
    if !gateway.is_daemon {
        // A daemon does this on a timer.
        gateway.approvals.sweep(&|_| false).await.map_err(not_stored)?;
    }
    if gateway.approvals.find(&wanted.digest).is_none() {
        check_somebody_can_decide(call, wanted)?;
    }
    let approval = gateway.approvals.join(wanted.clone()).await.map_err(|error| match error {
        JoinError::NotStored(error) => not_stored(error),
        JoinError::TooMany => CallError::gateway(format!(
            "this call needs approval, but {MAX_PENDING_APPROVALS} of the user's are waiting \
             already; ask them to decide those first"
        )),
    })?;
    if approval.id == wanted.id {
        gateway.telemetry.count_approval(ApprovalEvent::Asked);
        gateway.new_approvals.send(approval.id.clone()).ok();
    }
    Ok(approval)
}

pub fn check_somebody_can_decide(call: &Call, wanted: &Approval) -> Result<(), CallError> {
    let desired = &call.caller.table.desired;
    let quorum = Quorum { desired, approval: wanted, asks: wanted.asks.clone() };
    let caller = elicit::caller_as_decider(wanted);
    let why = if call.gateway.is_daemon {
        quorum
            .undecidable()
            .map(|_| "no approver can sign in to the console or has an admin key of their own")
    } else if !quorum.asks.iter().all(|ask| quorum.is_approver(ask, &caller)) {
        Some("the caller is not its approver, and only a gateway on HTTP can ask somebody else")
    } else if !call.request.peer.abilities.has(Abilities::FORMS) {
        Some("this client has no elicitation to ask with, and only a gateway on HTTP has a console")
    } else {
        None
    };
    match why {
        Some(why) => Err(CallError::gateway(format!(
            "this call needs approval, which nobody can give: {why}"
        ))),
        None => Ok(()),
    }
}
