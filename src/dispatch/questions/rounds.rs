//! Calling an MCP server, and carrying its questions to the client and the answers back.

use std::mem::take;

use jiff::Timestamp;

use super::answers::{ask_all, checked_responses, input_requests};
use super::pending::{RoundEnd, SuspendedCall};
use super::request_state::{CallIdentity, CallTarget, RequestState};
use crate::dispatch::access_watch::AccessWatch;
use crate::dispatch::call::{Call, debug_call};
use crate::dispatch::failure::Failure;
use crate::dispatch::tasks::wait::call_and_wait;
use crate::protocol::{
    Abilities, CallError, Json, Method, Object, Peer, RpcError, code, translate,
};
use crate::table::Access;
use crate::upstream::{CallPermit, Owner, UpstreamRequest};

/// How often a modern server may ask a legacy client in one call.
const MAX_ROUNDS: usize = 32;
/// How much longer than parsing it takes to put arguments in order and sign them.
const SIGNING_SLOWDOWN: usize = 8;
/// An error that names more is passed on as an error.
const MAX_PAGES_TO_VISIT: usize = 256;

/// What a modern client adds to a call when it sends it again.
struct Answers {
    request_state: Option<Json>,
    input_responses: Option<Json>,
}

/// Sends the call, and relays any questions. It moves the parameters out of `call.request`.
pub async fn call_upstream(call: &mut Call<'_>, permit: CallPermit) -> Result<Object, Failure> {
    let requires_task = call.entry().is_some_and(|entry| entry.requires_task);
    let request = &mut *call.request;
    let answers = Answers {
        request_state: request.params.remove("requestState"),
        input_responses: request.params.remove("inputResponses"),
    };
    let outgoing = UpstreamRequest {
        method: request.method.clone(),
        params: take(&mut request.params),
        meta: take(&mut request.meta),
        headers: request.param_headers.take().unwrap_or_default(),
        peer: Some(request.peer.clone()),
        requires_task,
    };
    if !request.peer.revision.is_modern() {
        return call_for_legacy_client(call, &permit, &outgoing).await;
    }
    let is_first_round = answers.request_state.is_none() && answers.input_responses.is_none();
    if !is_first_round || request.peer.abilities.takes_questions() {
        return run_round(call, permit, outgoing, answers).await;
    }
    // Most clients cannot be asked anything, so their calls are spared the cost of being suspendable.
    let result = call_and_wait(&permit, &call.caller.owner(), &outgoing).await??;
    if translate::needs_input(&result) {
        return Ok(wrap_request_state(call, result, &identity(call, &outgoing)).await);
    }
    Ok(result)
}

/// The client's request stays open, and it gets each question as a request of the gateway's.
async fn call_for_legacy_client(
    call: &Call<'_>,
    permit: &CallPermit,
    outgoing: &UpstreamRequest,
) -> Result<Object, Failure> {
    let peer = &call.request.peer;
    let owner = call.caller.owner();
    let result = call_and_wait(permit, &owner, outgoing).await??;
    if !translate::needs_input(&result) {
        return Ok(result);
    }
    debug_call!(call, "asking the client the server's questions");
    Box::pin(ask_until_done(permit, &owner, outgoing.clone(), peer, result)).await
}

/// One round of a modern client's call: until the server has a result, or another question.
async fn run_round(
    call: &Call<'_>,
    permit: CallPermit,
    outgoing: UpstreamRequest,
    answers: Answers,
) -> Result<Object, Failure> {
    let peer = &call.request.peer;
    let identity = identity(call, &outgoing);
    let input_required = async |requests, state: RequestState| {
        before_token(call, &identity).await;
        let token = state.sign(&call.gateway.signer, &identity, Timestamp::now());
        translate::input_required(requests).with("requestState", token)
    };
    if answers.request_state.is_some() {
        before_token(call, &identity).await;
    }
    let suspended = start_or_resume(call, permit, outgoing, answers, &identity)?;
    match suspended.run_round(peer).await {
        RoundEnd::NeedsInput(suspended, requests) => {
            let id = keep_pending(call, suspended)?;
            Ok(input_required(requests, RequestState::Pending(id)).await)
        }
        RoundEnd::Finished(reply) => match reply? {
            Ok(result) if translate::needs_input(&result) => {
                Ok(wrap_request_state(call, result, &identity).await)
            }
            Ok(result) => Ok(result),
            Err(error) => match pages_to_visit(&error) {
                Some(requests) if peer.abilities.has(Abilities::URLS) => {
                    Ok(input_required(requests, RequestState::UrlVisits).await)
                }
                _ => Err(error.into()),
            },
        },
    }
}

fn start_or_resume(
    call: &Call,
    permit: CallPermit,
    mut outgoing: UpstreamRequest,
    answers: Answers,
    identity: &CallIdentity,
) -> Result<SuspendedCall, Failure> {
    let forwards_roots = permit.upstream.launch().forward_roots;
    let held = |copy: Json| copy.held_by(&call.request.peer.memory).map_err(RpcError::from);
    let responses = match &answers.input_responses {
        Some(given) => Some(checked_responses(given, forwards_roots)?),
        None => None,
    };
    if let Some(token) = &answers.request_state {
        match RequestState::verify(token, &call.gateway.signer, identity, Timestamp::now())? {
            RequestState::Pending(id) => {
                debug_call!(call, id, "resuming a pending call");
                return Ok(call
                    .gateway
                    .pending_calls
                    .resume(id, &responses.unwrap_or_default())?);
            }
            RequestState::UrlVisits if responses.as_ref().is_some_and(has_refusal) => {
                let refused = "the user did not open the page that the server needs";
                return Err(CallError::bad_arguments(refused).into());
            }
            RequestState::Upstream(Some(state)) => {
                outgoing.params.set("requestState", held(state)?)
            }
            RequestState::UrlVisits | RequestState::Upstream(None) => {}
        }
    }
    if let Some(responses) = responses {
        outgoing.params.set("inputResponses", held(responses.into())?);
    }
    let owner = call.caller.owner();
    Ok(SuspendedCall::new(&call.request.peer, |inbox| {
        outgoing.peer = Some(inbox);
        Box::pin(async move { call_and_wait(&permit, &owner, &outgoing).await })
    }))
}

/// Keeps the call for its next round, while the caller may make it and the gateway runs.
fn keep_pending(call: &Call, suspended: SuspendedCall) -> Result<u64, CallError> {
    let mut watch = AccessWatch::new(call);
    let table_handle = call.gateway.table.clone();
    let closing = call.gateway.closing.clone();
    let cancelled = async move {
        // `Gone` ends it too, because the next round could not be routed.
        let access_ended = watch.until(&table_handle, |access| access != Access::Allowed);
        closing.run_until_cancelled(access_ended).await;
    };
    let user = call.caller.principal.user.clone();
    let id = call.gateway.pending_calls.insert(suspended, user, cancelled)?;
    debug_call!(call, id, "call pending until its client answers");
    Ok(id)
}

pub fn target(call: &Call) -> CallTarget {
    CallTarget {
        user: call.caller.principal.user.clone(),
        account: call.caller.principal.account,
        server: call.route.group.name.clone(),
        method: call.request.method.clone(),
        name: call.route.upstream_name.clone(),
    }
}

fn identity(call: &Call, outgoing: &UpstreamRequest) -> CallIdentity {
    CallIdentity { target: target(call), arguments: outgoing.params.get("arguments").cloned() }
}

/// Waits until this thread is fit to sign or verify a token for the call.
async fn before_token(call: &Call<'_>, identity: &CallIdentity) {
    let size = identity.arguments.as_ref().map_or(0, |arguments| arguments.as_bytes().len());
    call.request.peer.memory.before_work(size * SIGNING_SLOWDOWN).await;
}

/// A server may see every user as the gateway, so its own `requestState` is bound to the caller here.
async fn wrap_request_state(
    call: &Call<'_>,
    mut result: Object,
    identity: &CallIdentity,
) -> Object {
    before_token(call, identity).await;
    let state = RequestState::Upstream(result.remove("requestState"));
    result.with("requestState", state.sign(&call.gateway.signer, identity, Timestamp::now()))
}

fn has_refusal(responses: &Object) -> bool {
    responses.iter().any(|(_, response)| {
        response.object().unwrap_or_default().text("action").as_deref() != Some("accept")
    })
}

/// The pages that a legacy server's error says must be visited first, as `inputRequests`.
fn pages_to_visit(error: &RpcError) -> Option<Object> {
    if error.code != code::URL_ELICITATION_REQUIRED {
        return None;
    }
    let pages = error.data.as_ref()?.object().ok()?.get("elicitations")?.items()?;
    if pages.clone().nth(MAX_PAGES_TO_VISIT).is_some() {
        return None;
    }
    let mut requests = Object::new();
    for (number, page) in pages.enumerate() {
        let request = translate::input_request(&Method::Elicit, page.small_object().ok()?);
        requests.push(&number.to_string(), request);
    }
    (!requests.is_empty()).then_some(requests)
}

/// Plays a modern client's part for a legacy one: asks it the questions in `result`, and calls again.
async fn ask_until_done(
    permit: &CallPermit,
    owner: &Owner,
    mut outgoing: UpstreamRequest,
    peer: &Peer,
    mut result: Object,
) -> Result<Object, Failure> {
    for _ in 0..MAX_ROUNDS {
        let responses = ask_all(peer, &input_requests(&result)?, &permit.upstream).await?;
        outgoing.params.retain(|key| key != "requestState" && key != "inputResponses");
        if let Some(state) = result.remove("requestState") {
            outgoing.params.set("requestState", state);
        }
        if !responses.is_empty() {
            let responses = Json::from(responses).held_by(&peer.memory);
            outgoing.params.set("inputResponses", responses.map_err(CallError::answer_dropped)?);
        }
        peer.next_round();
        result = call_and_wait(permit, owner, &outgoing).await??;
        if !translate::needs_input(&result) {
            return Ok(result);
        }
    }
    Err(CallError::sent(format!("the server still had questions after {MAX_ROUNDS} rounds")).into())
}
