//! Stage `limit`: counts the call against its caller's rate limit.
//!
//! It comes before any stage whose cost the caller can size, so a call that those refuse counts too.

use std::num::NonZeroU32;

use jiff::Timestamp;

use crate::dispatch::call::Call;
use crate::dispatch::gateway::Gateway;
use crate::dispatch::questions::request_state::{ANSWER_TIMEOUT, RequestState};
use crate::dispatch::questions::rounds::target;
use crate::protocol::{Method, RpcError};
use crate::secret::hash_key;

pub async fn limit(call: &Call<'_>) -> Result<(), RpcError> {
    if call.caller.principal.rate_limit.is_none() {
        return Ok(());
    }
    // Clients ask for a completion at every keystroke.
    if call.request.method == Method::Complete || is_first_answer(call).await {
        return Ok(());
    }
    call.gateway.count_call(&call.caller.principal).await
}

/// The answer to a server's question continues a call that has been counted. Sent a second time, it
/// is a new call.
async fn is_first_answer(call: &Call<'_>) -> bool {
    // A legacy client's `requestState` is dropped, so its call is a new one.
    if !call.request.peer.revision.is_modern() {
        return false;
    }
    let Some(token) = call.request.params.text("requestState") else { return false };
    let Gateway { signer, used_request_states, .. } = call.gateway;
    if !RequestState::is_genuine(&token, signer, &target(call), Timestamp::now()) {
        return false;
    }
    let hash = Some(hash_key(&token).into());
    used_request_states.take(hash, NonZeroU32::MIN, ANSWER_TIMEOUT).await.is_ok()
}
