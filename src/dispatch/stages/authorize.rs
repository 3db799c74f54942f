//! Stage `authorize`: asks the caller's rules about the prepared arguments.

use crate::capacity::LARGE_WORK;
use crate::dispatch::call::{Call, debug_call};
use crate::dispatch::failure::Failure;
use crate::policy::Facts;
use crate::protocol::CallError;

pub async fn authorize(call: &mut Call<'_>) -> Result<(), Failure> {
    // Without arguments or conditions, `resolve` has decided already.
    let Some(index) = call.entry_with_arguments() else { return Ok(()) };
    if !call.caller.principal.is_conditional(index) {
        return Ok(());
    }
    // Even small arguments can be much work, so that is tried briefly, and then done elsewhere.
    let is_allowed = match answer_briefly(call, index) {
        Some(is_allowed) => is_allowed,
        None => {
            call.request.peer.memory.before_work(LARGE_WORK).await;
            let answer = call.caller.principal.allows(index, &facts(call));
            answer.map_err(|limit| CallError::bad_arguments(limit.refusal()))?
        }
    };
    if is_allowed {
        return Ok(());
    }
    debug_call!(call, rule = denying_rule(call), "call denied for its arguments");
    Err(Failure::Denied(call.asked_for.unknown()))
}

fn facts<'a>(call: &'a Call) -> Facts<'a> {
    call.caller.principal.facts(call.arguments_or_empty())
}

/// `None` if it takes longer than an async worker can spare.
fn answer_briefly(call: &Call, index: usize) -> Option<bool> {
    let facts = facts(call).brief();
    let answer = call.caller.principal.allows(index, &facts);
    answer.ok().filter(|_| facts.exceeded().is_none())
}

/// `None` if it is denied because the condition of no allow rule holds.
fn denying_rule(call: &Call) -> Option<String> {
    let ruling = call.caller.principal.rights.decide(call.entry()?.subject(), &facts(call));
    Some(ruling.rule?.to_string())
}
