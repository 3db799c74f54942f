//! Stage `limit`: counts the call against its caller's rate limit.
//!
//! It comes last before `invoke`, so only a call that will be sent counts, and only once.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU32;

use super::admit::Destination;
use crate::dispatch::call::Call;
use crate::dispatch::questions::request_state::ANSWER_TIMEOUT;
use crate::protocol::{Method, RpcError};

pub fn limit(call: &Call, destination: &Destination) -> Result<(), RpcError> {
    // Clients ask for a completion at every keystroke.
    if call.request.method == Method::Complete {
        return Ok(());
    }
    if matches!(destination, Destination::Upstream(_)) && is_first_answer(call) {
        return Ok(());
    }
    let principal = &call.caller.principal;
    let Some(rate) = principal.rate_limit else { return Ok(()) };
    let taken = call.gateway.rate_limits.take(principal.account_id.clone(), rate.calls, rate.per);
    taken.map_err(RpcError::rate_limited)
}

/// The answer to a server's question continues a call that has been counted. Sent a second time, it
/// is a new call.
fn is_first_answer(call: &Call) -> bool {
    // A legacy client's `requestState` is never verified, so it must not skip the limit.
    if !call.request.peer.revision.is_modern() {
        return false;
    }
    let Some(state) = call.request.params.text("requestState") else { return false };
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(state);
    call.gateway.used_request_states.take(hash, NonZeroU32::MIN, ANSWER_TIMEOUT).is_ok()
}
