//! Stage `authorize`: asks the caller's rules about the prepared arguments.

use crate::dispatch::call::{Call, debug_call};
use crate::dispatch::failure::Failure;
use crate::protocol::Json;

pub fn authorize(call: &Call) -> Result<(), Failure> {
    // Without arguments, `resolve` has decided already.
    let Some(index) = call.entry_with_arguments() else { return Ok(()) };
    let no_arguments = Json::EMPTY_OBJECT;
    let arguments = call.arguments.as_ref().unwrap_or(&no_arguments);
    if call.caller.principal.allows(index, arguments) {
        return Ok(());
    }
    debug_call!(call, rule = denying_rule(call, index, arguments), "call denied for its arguments");
    Err(Failure::Denied(call.asked_for.unknown()))
}

/// `None` if it is denied because the condition of no allow rule holds.
fn denying_rule(call: &Call, index: usize, arguments: &Json) -> Option<String> {
    let caller = &call.caller;
    let decision = caller.table.decide(&caller.principal, index, Some(&arguments.read()?));
    Some(decision.rule?.to_string())
}
