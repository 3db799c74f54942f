//! Stage `hold`: applies `ask`, and denies with `after`. A call that is asked about waits for a person.
//!
//! It holds nothing of its server meanwhile, so it delays no reload. After every wait the call is
//! resolved and authorized again, so an approval is only ever spent under the live rules.

use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use crate::capacity::LARGE_WORK;
use crate::dispatch::approvals::approvers::Quorum;
use crate::dispatch::approvals::draft::{digest_of_round, draft, new_id};
use crate::dispatch::approvals::elicit;
use crate::dispatch::call::{CONDITION_SLOWDOWN, Call, debug_call};
use crate::dispatch::failure::Failure;
use crate::dispatch::listen;
use crate::dispatch::questions::request_state::ANSWER_TIMEOUT;
use crate::policy::Rule;
use crate::protocol::{
    Abilities, CallError, Json, Method, Object, RpcError, code, text_result, translate,
};
use crate::state::{Approval, JoinError, MAX_PENDING_APPROVALS, Refusal};
use crate::table::Guard;
use crate::telemetry::ApprovalEvent;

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
    let Some(wanted) = needed_approval(call)? else { return Ok(Next::Run) };
    let is_enough = |spent: &Approval| {
        spent.digest == wanted.digest && !quorum(call, spent, &wanted).is_undecided()
    };
    if hold.spent.as_ref().is_some_and(is_enough) {
        return Ok(Next::Run);
    }
    let approval = find_approval(call, hold, &wanted).await?;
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
    if quorum(call, &approval, &wanted).is_undecided() {
        return wait_for_decision(call, hold, approval, &wanted).await;
    }
    if spend(call, &approval).await? {
        debug_call!(call, approval = approval.id, "call approved");
        call.recorder.set_decided_by(&approval.deciders());
        hold.spent = Some(Approval { digest: wanted.digest, ..Approval::clone(&approval) });
    }
    // The disk may have been slow.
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
fn needed_approval(call: &Call) -> Result<Option<Approval>, Failure> {
    let (gateway, caller) = (call.gateway, &*call.caller);
    let name = call.route.upstream_name.as_str().unwrap_or_default();
    let target = call.route.target(&name);
    if call.request.method == Method::Complete {
        let is_refused = gateway.is_guarded(caller, target);
        return if is_refused { Err(Failure::Denied(call.asked_for.unknown())) } else { Ok(None) };
    }
    let arguments = call.arguments_or_empty();
    let marks = gateway.marks_of(caller);
    match caller.table.guard(&caller.principal, target, Some(arguments), marks.0) {
        Guard::Pass => Ok(None),
        Guard::Ask(rules) => draft(call, &rules, marks).map(Some),
        Guard::Deny(rule) => {
            debug_call!(call, %rule, "call denied for its caller's marks");
            Err(Failure::Denied(denied_after(&rule)))
        }
    }
}

/// `approval`, under the rules that hold the call now.
fn quorum<'a>(call: &'a Call, approval: &'a Approval, wanted: &Approval) -> Quorum<'a> {
    Quorum { desired: &call.caller.table.desired, approval, asks: wanted.asks.clone() }
}

/// The one that this request has joined, that of its round, that of the same call, or a new one.
async fn find_approval(
    call: &mut Call<'_>,
    hold: &mut Hold,
    wanted: &Approval,
) -> Result<Arc<Approval>, Failure> {
    let approvals = &call.gateway.approvals;
    let state = call.request.params.text("requestState");
    let of_round = state.map(|state| digest_of_round(&wanted.digest, &state));
    let is_for_this =
        |it: &Arc<Approval>| it.digest == wanted.digest || Some(&it.digest) == of_round.as_ref();
    let joined = hold.joined.as_ref().and_then(|id| approvals.get(id)).filter(is_for_this);
    let mut approval = match joined.or_else(|| approvals.find(of_round.as_ref()?)) {
        Some(approval) => approval,
        None => join(call, wanted).await?,
    };
    hold.joined = Some(approval.id.clone());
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
    while !approval.is_spent && !is_up_to_date(&approval, wanted) {
        approvals
            .replace(approval.clone(), updated(&approval, wanted))
            .await
            .map_err(not_stored)?;
        approval = approvals
            .get(&approval.id)
            .filter(|it| Timestamp::now() < it.expires)
            .ok_or_else(expired)?;
    }
    Ok(approval)
}

fn is_up_to_date(approval: &Approval, wanted: &Approval) -> bool {
    wanted.made_with.is_subset(&approval.made_with)
        && wanted.asks.iter().all(|ask| approval.asks.contains(ask))
}

/// Another key of the same user may have other rules and marks, and a reload may bring new rules.
fn updated(approval: &Approval, wanted: &Approval) -> Approval {
    let mut updated = approval.clone();
    updated.made_with.extend(wanted.made_with.iter().cloned());
    if !wanted.asks.iter().all(|ask| approval.asks.contains(ask)) {
        let Approval { call, asks, labels, marks, .. } = wanted.clone();
        updated = Approval { call, asks, labels, marks, ..updated };
    }
    updated
}

async fn join(call: &Call<'_>, wanted: &Approval) -> Result<Arc<Approval>, Failure> {
    let gateway = call.gateway;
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

fn check_somebody_can_decide(call: &Call, wanted: &Approval) -> Result<(), CallError> {
    let quorum = quorum(call, wanted, wanted);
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
            return come_back(call, &approval);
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

fn come_back(call: &Call, approval: &Approval) -> Result<Next, Failure> {
    let Approval { id, expires, .. } = approval;
    let url = call.gateway.approval_url(id);
    let message = format!(
        "This call has not run: it waits for a person's approval. Give the user the link {url}, and \
         then repeat the call with exactly the same arguments"
    );
    let details =
        Object::new().with("id", &**id).with("url", &*url).with("expires", Json::of(expires));
    if call.request.method != Method::CallTool {
        let data = Object::new().with("approval", details);
        return Err(RpcError::new(code::AWAITS_APPROVAL, message).with_data(data).into());
    }
    let text =
        Object::new().with("error", &*message).with("approval", details).to_json().to_string();
    Ok(Next::Answer(text_result(&text).with("isError", Json::TRUE)))
}

fn refused(Refusal { by, note }: &Refusal) -> CallError {
    let note = if note.is_empty() { String::new() } else { format!(". Their note: {note}") };
    let by = by.name();
    CallError::bad_arguments(format!(
        "{by} refused this call, so it did not run; do not repeat it{note}"
    ))
}

fn expired() -> CallError {
    CallError::gateway("this call needs approval, and the approval expired before it could run")
}

/// The tool is in the caller's list, so saying why reveals nothing.
fn denied_after(rule: &Rule) -> RpcError {
    let labels: Vec<_> = rule.after.iter().map(|label| label.to_string()).collect();
    RpcError::invalid_params(format!(
        "This call is denied, because this client has been given {} data; only a person can clear \
         that, on their page in the gateway's console",
        labels.join(" and ")
    ))
}

fn not_stored(error: io::Error) -> CallError {
    tracing::warn!("cannot write an approval to the state folder: {error}");
    CallError::gateway("this call needs approval, and the gateway cannot write to its state folder")
}
