//! Asking through the client's own form, over stdio, where there is no console.
//!
//! There the person who started the client is the caller, so no other channel would know more.

use super::decide::{Decision, DecisionError};
use crate::dispatch::call::Call;
use crate::dispatch::failure::Failure;
use crate::dispatch::listen::sleep_until;
use crate::protocol::{CallError, Json, Method, Object, translate};
use crate::state::{Approval, Decider};
use crate::util::{Escaped, spell_out_blanks};

/// The question's key in `inputRequests`.
const QUESTION_KEY: &str = "remora_approval";
/// It has a field to tick, because some clients accept a form that has none by themselves.
const FORM: Json = Json::literal(
    r#"{"type":"object","properties":{"approve":{"type":"boolean","title":"Approve this call"},"note":{"type":"string","title":"A note for the model, if you refuse"}},"required":["approve"]}"#,
);

pub fn caller_as_decider(approval: &Approval) -> Decider {
    let call = &approval.call;
    Decider { user: call.user.clone(), account: call.account, key: None, unlisted_roles: None }
}

/// Takes a modern client's answer, if this request brings one for that approval.
pub async fn take_answer(call: &Call<'_>, approval: &Approval) -> Result<(), Failure> {
    let params = &call.request.params;
    if params.text("requestState").as_deref() == Some(&approval.id)
        && let Some(answer) = params.object("inputResponses").and_then(|it| it.object(QUESTION_KEY))
    {
        return decide(call, approval, &answer).await;
    }
    Ok(())
}

/// The question, as the result for a modern client. `None` once a legacy one has answered it.
pub async fn ask(call: &Call<'_>, approval: &Approval) -> Result<Option<Object>, Failure> {
    let peer = &call.request.peer;
    let question = Object::new().with("message", &*message(approval)).with("requestedSchema", FORM);
    if peer.revision.is_modern() {
        let mut requests = Object::new();
        requests.push(QUESTION_KEY, translate::input_request(&Method::Elicit, question));
        return Ok(Some(translate::input_required(requests).with("requestState", &*approval.id)));
    }
    let unanswered =
        || CallError::gateway("this call needs approval, and the question got no answer");
    let (_, answered) = peer.ask(Method::Elicit, question)?;
    let answer = tokio::select! {
        answer = answered => answer.ok().and_then(Result::ok),
        () = sleep_until(Some(approval.expires)) => None,
        () = call.gateway.closing.cancelled() => None,
    };
    decide(call, approval, &answer.ok_or_else(unanswered)?).await?;
    Ok(None)
}

async fn decide(call: &Call<'_>, approval: &Approval, answer: &Object) -> Result<(), Failure> {
    let content = answer.object("content").unwrap_or_default();
    let decision =
        if answer.text("action").as_deref() == Some("accept") && content.is_true("approve") {
            Decision::Approve
        } else {
            Decision::Refuse(content.text("note").unwrap_or_default().into())
        };
    match call.gateway.decide(&approval.id, &caller_as_decider(approval), &decision).await {
        // The answer to an identical call may have come first.
        Ok(_) | Err(DecisionError::AlreadyDecided) => Ok(()),
        Err(_) => {
            Err(CallError::gateway("the approval has expired, or its rules have changed").into())
        }
    }
}

fn message(approval: &Approval) -> String {
    let call = &approval.call;
    let mut lines = vec![format!("Approve this? {}.", call.summary())];
    if call.name != call.public_name() {
        lines.push(format!("URI: {}", call.name));
    } else {
        lines.push(format!("Arguments: {}", call.arguments));
    }
    for mark in &approval.marks {
        lines.push(format!(
            "Earlier it read {}/{}, which is {}.",
            mark.server, mark.name, mark.label
        ));
    }
    lines
        .iter()
        .map(|line| Escaped(&spell_out_blanks(line)).to_string())
        .collect::<Vec<_>>()
        .join("\n")
}
