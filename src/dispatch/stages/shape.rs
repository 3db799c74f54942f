//! Stage `shape`: works on what will leave for the caller. It applies a proxied tool's `select`,
//! hides the server's credentials, fits an app's result to its client, and cuts a result that is over its cap, in that order.
//!
//! What is not a call's outcome gets the same [`Hider`] where it arrives: progress, logs and
//! questions in the channel's inbox, and lists before they are cached.

use std::borrow::Cow;

use crate::config::ResultSize;
use crate::dispatch::apps::{add_text_for_model, rename_pages};
use crate::dispatch::call::Call;
use crate::dispatch::failure::Failure;
use crate::dispatch::results::cut::cut_if_over;
use crate::dispatch::results::select::apply_select;
use crate::protocol::{CallError, GjsonPath, Object, RpcError, translate};
use crate::secret::Hider;

pub async fn shape(
    call: &Call<'_>,
    mut outcome: Result<Object, Failure>,
) -> Result<Object, Failure> {
    let memory = &call.request.peer.memory;
    if let Some(path) = select(call)
        && let Ok(result) = &outcome
        && !result.is_true("isError")
    {
        memory.before_work(result.size_hint()).await;
        outcome = outcome.and_then(|result| Ok(apply_select(result, path, memory)?));
    }
    let mut outcome = match (outcome, hider(call)) {
        (Ok(result), Some(hider)) => Ok(hider.hide_message(result)),
        (Ok(result), None) => Ok(result),
        (Err(failure), _) => Err(shape_failure(call, failure)),
    };
    if let Ok(result) = &mut outcome {
        rename_pages(call, result);
        add_text_for_model(call, result);
    }
    let ResultSize::Bytes(cap) = result_size(call) else { return outcome };
    let cut = match &outcome {
        Ok(result) if !translate::needs_input(result) => {
            memory.before_work(result.size_hint()).await;
            cut_if_over(call, result, cap)
        }
        Err(Failure::Call(error)) => cut_if_over(call, &error.to_tool_result(), cap),
        _ => None,
    };
    let Some(cut) = cut else { return outcome };
    drop(outcome);
    Ok(cut.into_answer(call).await)
}

/// Also for arguments that do not fit, since that error quotes a schema that the server wrote.
pub fn shape_failure(call: &Call, failure: Failure) -> Failure {
    let Some(hider) = hider(call) else { return failure };
    let mask = |text: String| hider.mask_text(text).into_owned();
    match failure {
        Failure::Call(error) => {
            let headers = error.headers.map(|headers| hider.hide_text(headers).into_owned());
            CallError { message: mask(error.message), body: error.body.map(mask), headers, ..error }
                .into()
        }
        Failure::Rpc(RpcError { code, message, data }) => {
            let data = data.map(|data| hider.hide_json(data));
            RpcError { code, message: mask(message), data }.into()
        }
        // The gateway's own words.
        other => other,
    }
}

/// A declared tool has applied its own to the backend's response.
fn select<'a>(call: &'a Call) -> Option<&'a GjsonPath> {
    call.entry().filter(|entry| entry.declared.is_none())?.select.as_ref()
}

fn hider<'a>(call: &'a Call) -> Option<Cow<'a, Hider>> {
    call.caller.hider(&call.route.group, call.entry())
}

fn result_size(call: &Call) -> ResultSize {
    match call.entry() {
        // A page could not ask for the rest.
        Some(entry) if !call.request.wants_whole_result && !call.is_for_page() => entry.result_size,
        _ => ResultSize::Unlimited,
    }
}
