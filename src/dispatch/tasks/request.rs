//! A client's `tasks/get`, `tasks/update` and `tasks/cancel`.
//!
//! They continue a call that has been counted and, if need be, approved, and so are neither.

use std::sync::Arc;

use tokio::time::timeout;

use super::id::TaskId;
use super::keeper::note_state;
use super::present::present;
use crate::capacity::LARGE_WORK;
use crate::dispatch::approvals::replies::denied_after;
use crate::dispatch::call::{AskedFor, Call, Route};
use crate::dispatch::caller::Caller;
use crate::dispatch::failure::Failure;
use crate::dispatch::gateway::Gateway;
use crate::dispatch::questions::answers::checked_responses;
use crate::dispatch::request::CallerRequest;
use crate::dispatch::server_errors::{server_timed_out, server_timeout, translate_error};
use crate::dispatch::stages::admit::{Destination, admit};
use crate::dispatch::stages::not_listed_yet;
use crate::dispatch::stages::screen::screen;
use crate::dispatch::stages::shape::shape_failure;
use crate::policy::LabelSet;
use crate::protocol::tasks::{self, unknown_task};
use crate::protocol::{Abilities, Json, Listing, Method, Object, Peer, RpcError, code};
use crate::table::{Guard, Scope, Target};
use crate::telemetry;
use crate::upstream::{CallPermit, Purpose, UpstreamReply};

pub async fn serve_task_request(
    gateway: &Gateway,
    caller: &mut Caller,
    request: &mut CallerRequest,
    recorder: &mut telemetry::CallRecorder,
) -> Result<Object, Failure> {
    if !request.peer.abilities.has(Abilities::TASKS) {
        return Err(tasks::missing_extension().into());
    }
    let Some(text) = request.params.get("taskId").filter(|id| id.is_string()).cloned() else {
        return Err(RpcError::invalid_params("`taskId` must be text").into());
    };
    gateway.keep_marks(caller);
    request.params.retain(|key| key == "inputResponses");
    recorder.set_arguments(&request.params);
    loop {
        let (id, route) = find_task(gateway, caller, &text, &request.peer, recorder).await?;
        request.wants_whole_result |= id.is_for_page;
        let name = route.upstream_name.clone();
        let asked_for = AskedFor { listing: Listing::Tools, name, key: "name", reference: None };
        let (arguments, past_arguments) = (id.arguments.clone(), Some(id.past_arguments().into()));
        let mut call = Call {
            gateway,
            caller,
            request,
            recorder,
            asked_for,
            route,
            arguments,
            past_arguments,
        };
        screen(&call)?;
        if call.request.method == Method::UpdateTask {
            check_guards(&call, &id).await?;
        }
        if let Some(Destination::Upstream(permit)) = admit(&mut call).await? {
            let answer = exchange(&mut call, &permit, &id, text).await;
            return answer.map_err(|failure| call.caller.with_link(&call.route.group, failure));
        }
    }
}

/// Reads an id, and finds the task's tool if the caller may use it now. Leaves `caller` on the
/// newest table.
pub async fn find_task(
    gateway: &Gateway,
    caller: &mut Caller,
    text: &Json,
    peer: &Peer,
    recorder: &mut telemetry::CallRecorder,
) -> Result<(Arc<TaskId>, Route), Failure> {
    gateway.wait_for_upstreams(caller).await?;
    let id = TaskId::from_text(text, &gateway.signer, caller).ok_or_else(unknown_task)?;
    if matches!(&caller.scope, Scope::Server(name) if **name != id.server) {
        return Err(unknown_task().into());
    }
    if find_route(caller, &id).is_none() {
        // After a restart, the server may have yet to list its tools.
        gateway.wait_for_server(caller, &id.server).await?;
    }
    let (route, index) = find_route(caller, &id).ok_or_else(|| explain_miss(caller, &id))?;
    // With the tool's name, each poll would count as one of its calls.
    recorder.set_route(&route.group.name, None);
    recorder.set_asked_for(&id.tool);
    if caller.principal.is_conditional(index) {
        peer.memory.before_work(LARGE_WORK).await;
    }
    if !id.past_arguments().are_allowed(&caller.table, &caller.principal, index) {
        return Err(Failure::Denied(unknown_task()));
    }
    Ok((Arc::new(id), route))
}

/// With the index of its entry.
fn find_route(caller: &Caller, id: &TaskId) -> Option<(Route, usize)> {
    let group = caller.table.groups.get(id.server.as_str())?;
    group.upstream(caller.user())?;
    let index = caller.table.find_again(&caller.principal, group, Listing::Tools, &id.tool)?;
    let upstream_name = caller.table.entries[index].upstream_name_json.clone();
    Some((Route { group: group.clone(), entry: Some(index), upstream_name }, index))
}

/// A server that has not listed its tools may well have the task, so a client must not give that up.
fn explain_miss(caller: &Caller, id: &TaskId) -> Failure {
    if let Some(group) = caller.reachable_groups().find(|group| *group.name == *id.server)
        && group.upstream(caller.user()).is_some()
        && group.catalog(caller.user()).is_none_or(|it| it.incomplete.contains(&Listing::Tools))
    {
        return not_listed_yet(caller, group);
    }
    unknown_task().into()
}

/// An answer carries new data to the server, as a later round of a call does.
async fn check_guards(call: &Call<'_>, id: &TaskId) -> Result<(), Failure> {
    let Caller { table, principal, .. } = &*call.caller;
    let index = call.route.entry.ok_or_else(unknown_task)?;
    let guard = |marks| id.prepared_arguments().guard(table, principal, index, marks);
    if matches!(guard(LabelSet::ALL), Guard::Pass) {
        return Ok(());
    }
    call.gateway.catch_up_for_guards(call.caller, Target::Entry(index), None).await?;
    match guard(call.gateway.marks_of(call.caller).0) {
        Guard::Deny(rule) => Err(Failure::Denied(denied_after(&rule))),
        Guard::Ask(_) if !id.is_approved => Err(Failure::Denied(RpcError::invalid_params(
            "This call has come to need approval since its task began; cancel it, and call again",
        ))),
        Guard::Ask(_) | Guard::Pass => Ok(()),
    }
}

async fn exchange(
    call: &mut Call<'_>,
    permit: &CallPermit,
    id: &Arc<TaskId>,
    text: Json,
) -> Result<Object, Failure> {
    let reply = timeout(server_timeout(call), send(call, permit, id)).await;
    // Their rights and the labels may have changed meanwhile.
    let mut reader = call.caller.clone();
    let (_, route) =
        find_task(call.gateway, &mut reader, &text, &call.request.peer, call.recorder).await?;
    mark(call.gateway, &reader, &route, id).await?;

    let reply = reply.map_err(|_| server_timed_out(call))??;
    let live_task = || call.gateway.live_tasks.get(call.caller, id);
    match (reply.map_err(|error| shape_failure(call, error.into()))?, &call.request.method) {
        (Ok(task), Method::GetTask) => {
            note_state(call, id, &task).await;
            present(call, text, &task).await
        }
        (Ok(_), method) => {
            if let Some(task) = live_task() {
                task.note_request(method);
            }
            Ok(Object::new())
        }
        (Err(error), method) => {
            if error.code == code::INVALID_PARAMS
                && *method == Method::GetTask
                && let Some(task) = live_task()
            {
                task.note_loss();
            }
            translate_error(call, error).map_err(|error| shape_failure(call, error.into()))
        }
    }
}

async fn send(call: &Call<'_>, permit: &CallPermit, id: &TaskId) -> Result<UpstreamReply, Failure> {
    let CallerRequest { method, params, peer, .. } = &*call.request;
    // What the server sends beside its answer would reach the caller before they are marked.
    let quiet = Peer::new(peer.revision, peer.abilities, peer.client);
    let quiet = Arc::new(quiet.charged_to(peer.memory.clone()));
    let (upstream, owner) = (&permit.upstream, id.owner(call.caller));
    let task = upstream.task(&owner, &id.tool, &id.own, quiet, Purpose::Call).await?;
    Ok(match method {
        Method::UpdateTask => {
            let given = params.get("inputResponses").cloned().unwrap_or(Json::NULL);
            let responses = checked_responses(&given, upstream.launch().forward_roots)?;
            task.update(Json::from(responses).held_by(&peer.memory).map_err(RpcError::from)?).await
        }
        Method::CancelTask => task.cancel().await,
        _ => task.get().await,
    })
}

/// The reader may be another of the user's keys than the one that made the call.
async fn mark(
    gateway: &Gateway,
    reader: &Caller,
    route: &Route,
    id: &TaskId,
) -> Result<(), Failure> {
    let index = route.entry.ok_or_else(unknown_task)?;
    let labels = id.prepared_arguments().labels(&reader.table, &reader.principal, index);
    Ok(gateway.mark(reader, Target::Entry(index), labels).await?)
}
