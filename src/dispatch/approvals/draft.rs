//! The approval that a call would need, and the digest by which a repeat finds it.

use std::sync::Arc;

use bytesize::ByteSize;
use jiff::Timestamp;

use super::approvers::ask_of;
use crate::dispatch::call::Call;
use crate::dispatch::failure::Failure;
use crate::policy::{LabelSet, Rule};
use crate::protocol::{CallError, Json, RpcError};
use crate::secret::hash_key;
use crate::state::{Approval, HeldCall, Mark};
use crate::util::{hex, random_bytes};

/// A person is to read them.
const MAX_ARGUMENTS_SIZE: usize = 1 << 20;

pub fn draft(
    call: &Call,
    asks: &[Arc<Rule>],
    (labels, marks): (LabelSet, Vec<Mark>),
) -> Result<Approval, Failure> {
    let arguments = call.arguments_or_empty();
    let size = arguments.as_bytes().len();
    if size > MAX_ARGUMENTS_SIZE {
        let limit = ByteSize(MAX_ARGUMENTS_SIZE as u64);
        let message =
            format!("this call needs approval, so its arguments may take {limit} at most");
        return Err(CallError::bad_arguments(message).into());
    }
    // Or the person could read one value, and the server take another.
    arguments
        .check_keys()
        .map_err(|error| CallError::bad_arguments(format!("arguments: {error}")))?;

    let caller = &call.caller;
    let principal = &caller.principal;
    let name = call.route.upstream_name.as_str().unwrap_or_default();
    let shown_name = caller.shown_name(call.route.target(&name));
    // A user who chooses a secret chooses what is hidden.
    let is_partly_hidden = call.route.entry.is_none() && shown_name != name;
    if is_partly_hidden && caller.has_given_secret(&call.route.group) {
        let message = "this needs approval, but its URI holds a secret and cannot be shown whole";
        return Err(CallError::bad_arguments(message).into());
    }
    let held = HeldCall {
        user: caller.user().map(String::from),
        account: principal.account.number,
        key: principal.key.as_deref().map(String::from),
        unlisted_roles: caller.table.unlisted_roles(principal),
        server: call.route.group.name.to_string(),
        method: call.request.method.as_str().into(),
        name: shown_name.into(),
        arguments: arguments.respelled(false).to_string().into(),
    };
    let target = Json::of(&(&held.user, held.account, &held.server, &held.method, &name));
    let created = principal.account.issue_time(Timestamp::now());
    let charge = call.request.peer.memory.charge(size + held.name.len()).map_err(RpcError::from)?;
    Ok(Approval {
        id: new_id(),
        digest: hash_key(&format!("{target}{}", arguments.respelled(true))),
        made_with: held.key.iter().cloned().collect(),
        call: held,
        asks: asks.iter().map(|rule| ask_of(rule)).collect(),
        labels: labels.iter().collect(),
        marks,
        created,
        expires: created + caller.table.desired.settings.approvals.expires,
        approved_by: Vec::new(),
        refusal: None,
        is_spent: false,
        charge: Some(Arc::new(charge)),
    })
}

/// The digest of the same call, sent again with the answers to the questions of `request_state`.
pub fn digest_of_round(call_digest: &str, request_state: &str) -> String {
    hash_key(&format!("{call_digest} {request_state}"))
}

pub fn new_id() -> String {
    hex(&random_bytes::<8>())
}
