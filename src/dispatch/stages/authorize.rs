//! Stage `authorize`: asks the caller's rules about the prepared arguments.

use std::sync::Arc;

use super::cause;
use crate::capacity::LARGE_WORK;
use crate::dispatch::call::{Call, debug_call};
use crate::dispatch::failure::Failure;
use crate::policy::{Facts, Rule};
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
    let rule = denying_rule(call, index);
    debug_call!(
        call,
        rule = rule.as_ref().map(|rule| rule.to_string()),
        "call denied for its arguments"
    );
    if rule.is_some() {
        call.recorder.set_cause(&cause::of_rule(rule.as_deref()));
    }
    Err(Failure::ArgumentsDenied)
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

/// The deny that holds, or else an allow whose condition does not. `None` if finding it would take
/// longer than an async worker can spare.
fn denying_rule(call: &Call, index: usize) -> Option<Arc<Rule>> {
    let (rights, subject) =
        (&call.caller.principal.rights, call.caller.table.entries[index].subject());
    let facts = facts(call).brief();
    let ruling = rights.decide(subject, &facts);
    if facts.exceeded().is_some() {
        return None;
    }
    ruling.rule.or_else(|| rights.allows_covering(subject).find(|it| it.is_conditional()).cloned())
}
