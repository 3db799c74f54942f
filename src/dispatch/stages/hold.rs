//! Stage `hold`: applies `ask`, and denies with `after`. A call that is asked about waits for a person.
//!
//! It holds nothing of its server meanwhile, so it delays no reload. After every wait the call is
//! resolved and authorized again, so an approval is only ever spent under the live rules.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use crate::capacity::LARGE_WORK;
use crate::dispatch::approvals::approvers::Quorum;
use crate::dispatch::approvals::draft::{digest_of_round, draft, new_id};
use crate::dispatch::approvals::elicit;
use crate::dispatch::approvals::find::{check_somebody_can_decide, find_approval};
use crate::dispatch::approvals::replies::{come_back, denied_after, expired, not_stored, refused};
use crate::dispatch::call::{CONDITION_SLOWDOWN, Call, debug_call};
use crate::dispatch::failure::Failure;
use crate::dispatch::listen;
use crate::dispatch::questions::request_state::ANSWER_TIMEOUT;
use crate::protocol::{CallError, Json, Method, Object, translate};
use crate::state::Approval;
use crate::table::Guard;

/// What one request remembers from pass to pass.
#[derive(Default)]
pub struct Hold {
    /// When its caller is told to come back.
    deadline: Option<Instant>,
    /// The id of the approval that it waits on.
    joined: Option<String>,
    /// The approval that it has spent, with the digest of its first round.
    spent: Option<Approval>,
}

impl Hold {
    pub fn is_approved(&self) -> bool {
        self.spent.is_some()
    }
}

pub enum Next {
    Run,
    /// Something has changed, so the stages start over.
    Again,
    /// The call does not run, and this is its result.
    Answer(Object),
}

pub fn may_hold(call: &Call) -> bool {
    // An entry's target needs no name, which spares most calls the decoding.
    let uri = call.route.entry.is_none().then(|| call.route.upstream_name.as_str()).flatten();
    let target = call.route.target(uri.as_deref().unwrap_or_default());
    call.caller.table.may_guard(&call.caller.principal, target)
}

pub async fn hold(call: &mut Call<'_>, hold: &mut Hold) -> Result<Next, Failure> {
    let size = call.request.params.size_hint();
    let work = if call.is_conditional() { LARGE_WORK } else { size * CONDITION_SLOWDOWN };
    call.request.peer.memory.before_work(work).await;
    let Some(wanted) = needed_approval(call, hold).await? else { return Ok(Next::Run) };
    let desired = call.caller.table.desired.clone();
    let is_undecided = |approval: &Approval| {
        Quorum { desired: &desired, approval, asks: wanted.asks.clone() }.is_undecided()
    };
    if let Some(spent) = &hold.spent
        && spent.digest == wanted.digest
        && !is_undecided(spent)
    {
        keep_only_what_was_approved(call, spent)?;
        return Ok(Next::Run);
    }
    let approval = find_approval(call, hold.joined.as_deref(), &wanted).await?;
    hold.joined = Some(approval.id.clone());
    if let Some(refusal) = &approval.refusal {
        call.recorder.set_decided_by(&approval.deciders());
        // Whoever hears of it first ends it, so a later call asks anew.
        spend(call, &approval).await?;
        return Err(refused(refusal).into());
    }
    if approval.is_spent {
        let message = "an identical call has just used the approval, so this one did not run";
        return Err(CallError::bad_arguments(message).into());
    }
    if is_undecided(&approval) {
        return wait_for_decision(call, hold, approval, &wanted).await;
    }
    if spend(call, &approval).await? {
        debug_call!(call, approval = approval.id, "call approved");
        call.recorder.set_decided_by(&approval.deciders());
        hold.joined = None;
        hold.spent = Some(Approval { digest: wanted.digest, ..Approval::clone(&approval) });
    }
    // The store may have been slow.
    call.caller.refresh(&call.gateway.table)?;
    Ok(Next::Again)
}

/// Lets the next round of an approved call run too, once, if its server has asked a question.
pub async fn approve_next_round(call: &Call<'_>, hold: Hold, result: &Object) {
    if let Some(spent) = hold.spent
        && translate::needs_input(result)
        && let Some(state) = result.text("requestState")
    {
        let digest = digest_of_round(&spent.digest, &state);
        let next =
            Approval { id: new_id(), digest, expires: Timestamp::now() + ANSWER_TIMEOUT, ..spent };
        // If it fails, that round is a new call, and is asked about.
        call.gateway.approvals.join(next).await.ok();
    }
}

/// `None` if the call may go on without one.
async fn needed_approval(call: &mut Call<'_>, hold: &Hold) -> Result<Option<Approval>, Failure> {
    let (gateway, caller) = (call.gateway, &*call.caller);
    let name = call.route.upstream_name.as_str().unwrap_or_default();
    let target = call.route.target(&name);
    if call.request.method == Method::Complete {
        let is_refused = gateway.is_guarded(caller, target).await;
        return if is_refused { Err(Failure::Denied(call.asked_for.unknown())) } else { Ok(None) };
    }
    let arguments = call.arguments_or_empty();
    // Spending has just done the same, and an outage now would waste the approval.
    if hold.spent.is_none() {
        gateway.catch_up_for_guards(caller, target, Some(arguments)).await?;
    }
    let marks = gateway.marks_of(caller);
    match caller.table.guard(&caller.principal, target, Some(arguments), marks.0) {
        Guard::Pass => Ok(None),
        Guard::Ask(rules) => draft(call, &rules, marks).map(Some),
        Guard::Deny(rule) => {
            debug_call!(call, %rule, "call denied for its caller's marks");
            call.recorder.set_cause(&super::cause::of_rule(Some(&rule)));
            Err(Failure::Denied(denied_after(&rule)))
        }
    }
}

async fn wait_for_decision(
    call: &mut Call<'_>,
    hold: &mut Hold,
    approval: Arc<Approval>,
    wanted: &Approval,
) -> Result<Next, Failure> {
    let gateway = call.gateway;
    check_somebody_can_decide(call, wanted)?;
    if gateway.is_daemon {
        let wait = call.caller.table.desired.settings.approvals.wait;
        let deadline = *hold.deadline.get_or_insert_with(|| Instant::now() + wait);
        debug_call!(call, approval = approval.id, "call held");
        let mut published = gateway.table.subscribe();
        let caller = &*call.caller;
        let is_told_to_repeat = tokio::select! {
            biased;
            // An approval that is spent now might be lost with the process.
            () = gateway.closing.cancelled() => true,
            () = gateway.approvals.until_changed(&approval) => false,
            () = listen::sleep_until(Some(approval.expires)) => return Err(expired().into()),
            () = sleep_until(deadline) => true,
            _ = published.wait_for(|()| !caller.is_current(&gateway.table)) => false,
        };
        if is_told_to_repeat {
            return come_back(call, &approval).map(Next::Answer);
        }
    } else if let Some(question) = elicit::ask(call, &approval).await? {
        return Ok(Next::Answer(question));
    }
    call.caller.refresh(&gateway.table)?;
    Ok(Next::Again)
}

/// Returns whether it was this call that spent it.
async fn spend(call: &Call<'_>, approval: &Arc<Approval>) -> Result<bool, CallError> {
    let spent = Approval { is_spent: true, ..Approval::clone(approval) };
    let replaced = call.gateway.approvals.replace(approval.clone(), spent).await;
    Ok(replaced.map_err(not_stored)?.is_some())
}

/// Whatever else the caller sent with it could carry data that the approver has not seen: other
/// members, `_meta`, headers, a trace's ids, even the order and spacing of the arguments.
fn keep_only_what_was_approved(call: &mut Call, approval: &Approval) -> Result<(), CallError> {
    let has_arguments = call.arguments.is_some();
    if has_arguments {
        let approved = Json::parse(approval.call.arguments.to_string().into());
        call.arguments = Some(approved.map_err(|error| CallError::gateway(error.to_string()))?);
    }
    call.request.params.retain(|key| match key {
        "arguments" => has_arguments,
        // `find_approval` has left these only on a later round of the approved call.
        "requestState" | "inputResponses" => true,
        _ => key == call.asked_for.key,
    });
    call.request.meta = Object::new();
    call.request.param_headers = None;
    call.recorder.withhold_trace_context();
    Ok(())
}
