//! The order of the stages. The first that fails ends the call.

use super::admit::admit;
use super::authorize::authorize;
use super::hold::{Hold, Next, approve_next_round, hold, may_hold};
use super::invoke::invoke;
use super::limit::limit;
use super::mark::{mark, mark_again};
use super::prepare::prepare;
use super::resolve::resolve;
use super::screen::screen;
use super::shape::{shape, shape_failure};
use crate::capacity::{Charge, SMALL_PIECE};
use crate::dispatch::call::Call;
use crate::dispatch::caller::Caller;
use crate::dispatch::failure::Failure;
use crate::dispatch::gateway::Gateway;
use crate::dispatch::request::CallerRequest;
use crate::dispatch::results::read::{is_read, read_result};
use crate::dispatch::tasks::hand_over::hand_over;
use crate::protocol::{Object, RpcError, tasks};
use crate::telemetry;

/// What a value takes in a tree, at worst: as the only member of an object.
const BYTES_FOR_A_VALUE: usize = 400;

/// Runs every stage but the last. `Gateway::serve` runs `record`, since lists need that too.
pub async fn run(
    gateway: &Gateway,
    caller: &mut Caller,
    request: &mut CallerRequest,
    recorder: &mut telemetry::CallRecorder,
) -> Result<Object, Failure> {
    gateway.keep_marks(caller);
    if is_read(caller, request) {
        return Box::pin(read_result(gateway, caller, request, recorder)).await;
    }
    let mut is_counted = false;
    // Boxed, as are the steps that use it, so that it does not enlarge the future of every call.
    let mut held: Option<Box<Hold>> = None;
    loop {
        let mut call = resolve(gateway, caller, request, recorder).await?;
        if !is_counted {
            limit(&call).await?;
            is_counted = true;
        }
        call.request.peer.memory.before_work(call.work_on_arguments()).await;
        screen(&call)?;
        let trees = charge_trees(&call)?;
        prepare(&mut call).map_err(|failure| shape_failure(&call, failure))?;
        charge_arguments(&mut call)?;
        authorize(&mut call).await?;
        drop(trees);
        if may_hold(&call) {
            match Box::pin(hold(&mut call, held.get_or_insert_default())).await? {
                Next::Run => {}
                Next::Again => continue,
                Next::Answer(result) => return Ok(result),
            }
        }
        let labels = mark(&call).await?;
        let Some(destination) = admit(&mut call).await? else {
            // There is a newer table, in which the name or the rules may differ.
            continue;
        };
        let outcome = invoke(&mut call, destination).await;
        mark_again(&call, labels).await?;
        if let Ok(task) = &outcome
            && tasks::is_task(task)
        {
            let is_approved = held.is_some_and(|held| held.is_approved());
            return Box::pin(hand_over(&call, task, is_approved)).await;
        }
        if let (Some(held), Ok(result)) = (held, &outcome) {
            Box::pin(approve_next_round(&call, *held, result)).await;
        }
        match &outcome {
            Ok(result) => call.recorder.set_given_size(result.size_hint()),
            Err(Failure::Call(error)) => {
                call.recorder.set_given_size(error.to_tool_result().size_hint())
            }
            Err(_) => {}
        }
        let shaped = shape(&call, outcome).await;
        return shaped.map_err(|failure| call.caller.with_link(&call.route.group, failure));
    }
}

/// A schema and a condition read the arguments as trees, which take many times their text.
fn charge_trees(call: &Call) -> Result<Option<Charge>, RpcError> {
    let Some(arguments) = call.request.params.get("arguments") else { return Ok(None) };
    if arguments.as_bytes().len() <= SMALL_PIECE || call.cost_of_reading_arguments().is_none() {
        return Ok(None);
    }
    // Too many are refused before any tree is made.
    let values = arguments.count_values().unwrap_or(0);
    Ok(Some(call.request.peer.memory.charge(values * BYTES_FOR_A_VALUE)?))
}

/// Arguments that `prepare` has rewritten are a copy, which the request's body does not cover.
fn charge_arguments(call: &mut Call) -> Result<(), RpcError> {
    let Some(prepared) = call.arguments.take() else { return Ok(()) };
    let given = call.request.params.get("arguments");
    let is_copy = given.is_none_or(|given| !std::ptr::eq(given.as_bytes(), prepared.as_bytes()));
    call.arguments =
        Some(if is_copy { prepared.held_by(&call.request.peer.memory)? } else { prepared });
    Ok(())
}

/// Runs the stages that decide what would be sent, and sends nothing.
pub async fn dry_run<'a>(
    gateway: &'a Gateway,
    caller: &'a mut Caller,
    request: &'a mut CallerRequest,
    recorder: &'a mut telemetry::CallRecorder,
) -> Result<Call<'a>, Failure> {
    let mut call = resolve(gateway, caller, request, recorder).await?;
    screen(&call)?;
    prepare(&mut call).map_err(|failure| shape_failure(&call, failure))?;
    authorize(&mut call).await?;
    Ok(call)
}
