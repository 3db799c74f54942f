//! Stage `shape`: works on what will leave for the caller. It hides the server's credentials.
//!
//! What is not a call's outcome gets the same [`Hider`] where it arrives: progress, logs and
//! questions in the channel's inbox, and lists before they are cached.

use std::borrow::Cow;

use crate::dispatch::call::Call;
use crate::dispatch::failure::Failure;
use crate::protocol::{CallError, Object, RpcError};
use crate::secret::Hider;

pub fn shape(call: &Call, outcome: Result<Object, Failure>) -> Result<Object, Failure> {
    let result = outcome.map_err(|failure| shape_failure(call, failure))?;
    Ok(match hider(call) {
        Some(hider) => hider.hide_message(result),
        None => result,
    })
}

/// Also for arguments that do not fit, since that error quotes a schema that the server wrote.
pub fn shape_failure(call: &Call, failure: Failure) -> Failure {
    let Some(hider) = hider(call) else { return failure };
    let mask = |text: String| hider.mask_text(text).into_owned();
    match failure {
        Failure::Call(error) => {
            CallError { message: mask(error.message), body: error.body.map(mask), ..error }.into()
        }
        Failure::Rpc(RpcError { code, message, data }) => {
            let data = data.map(|data| hider.hide_json(data));
            RpcError { code, message: mask(message), data }.into()
        }
        // The gateway's own words.
        other => other,
    }
}

/// `None` only if the call has nowhere to go.
fn hider<'a>(call: &'a Call) -> Option<Cow<'a, Hider>> {
    let user = call.caller.user();
    match call.entry().and_then(|entry| entry.declared.as_ref()) {
        Some(tool) => tool.hider(user),
        None => call.route.group.upstream(user).map(|upstream| Cow::Borrowed(upstream.hider())),
    }
}
